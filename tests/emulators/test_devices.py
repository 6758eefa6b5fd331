import pytest

import shoal
from shoal.emulators import devices


def test_a_gpu_that_torch_cannot_use_is_announced(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_GPU_NODES", [tmp_path])
    monkeypatch.setattr(devices, "cuda_obstacle", devices.cuda_obstacle.__wrapped__)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.warns(UserWarning, match="a GPU is present that torch cannot use .*make setup CUDA=1"):
        assert devices.resolve_device("auto") == "cpu"
        with pytest.raises(shoal.ShoalError, match="use --device cpu"):
            devices.resolve_device("cuda")
