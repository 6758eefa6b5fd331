import numpy as np
import pytest

from shoal.physics.frames import read_state, write_frame
from shoal.physics.periodic import roughness


def wave(n, along_x, along_y):
    x, y = np.meshgrid(*[2 * np.pi * np.arange(n) / n] * 2, indexing="ij")
    return np.float32([np.cos(along_x * x + along_y * y + 1), 0.5 + np.sin(along_y * x - along_x * y)])


@pytest.mark.parametrize(("source", "target"), [(32, 256), (48, 100), (50, 67), (32, 64), (96, 70), (70, 70)])
@pytest.mark.parametrize("shift", [(0, 0), (3, -5), (-300, 301)])
def test_a_frame_holds_the_moved_wave(source, target, shift):
    frame = np.full((2, target, target), np.nan, np.float32)
    write_frame(wave(source, 3, 1), frame, *shift)
    np.testing.assert_allclose(frame, np.roll(wave(target, 3, 1), shift, (1, 2)), atol=1e-4)


def test_a_frame_meets_even_a_rough_state_at_its_points():
    state, frame = np.random.default_rng(0).random((2, 16, 16), np.float32), np.empty((2, 80, 80), np.float32)
    write_frame(state, frame)
    np.testing.assert_allclose(frame[:, ::5, ::5], state, atol=2e-6)


@pytest.mark.parametrize(("source", "target"), [(256, 64), (251, 64), (100, 70)])
@pytest.mark.parametrize("ripple", [0, 0.001])
def test_a_state_is_read_without_the_waves_that_would_alias(source, target, ripple):
    state = wave(source, 2, 1) + np.float32(ripple) * (wave(source, 45, 0) - np.float32([0, 0.5]).reshape(2, 1, 1))
    np.testing.assert_allclose(read_state(state, target, roughness(state)), wave(target, 2, 1), atol=5e-6)
