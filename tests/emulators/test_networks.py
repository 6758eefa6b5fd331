import numpy as np
import pytest
import torch
from torch import nn

import shoal
from shoal.emulators.optimisation import arithmetic
from shoal.emulators.stepping.attribution import prepare_activations
from shoal.emulators.stepping.networks.architectures import FNOArchitecture, ResNetArchitecture
from shoal.emulators.stepping.networks.fno import FourierLayer
from shoal.emulators.stepping.networks.products import product
from shoal.physics.burgers import Burgers
from shoal.physics.heat import Heat, Hills, Noise
from shoal.physics.measures import r_squared, relative_error
from support import DEVICES, frames, states


@pytest.mark.parametrize("shape", [(4, 3, 2, 64), (5, 7, 3, 48), (1, 20, 1, 16), (22, 9, 2, 131)])
def test_the_kernel_gives_torchs_products_and_gradients(shape):
    m, k, batch, width = shape
    torch.manual_seed(0)
    parts = [torch.randn(size, requires_grad=True) for size in ((m, k), (batch, k, width), (m,), (batch, m, width))]
    left, rights, bias, base = parts
    with arithmetic("cpu"):
        fast = product(left, rights, base.shape, bias, base)
    plain = left @ rights + bias[:, None] + base
    assert "_Product" in fast.grad_fn.name()
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(r, parts, base) for r in (fast, plain)), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("n", [16, 33, 64])
def test_a_fourier_layer_equals_its_definition_by_fft(n, threads):
    torch.manual_seed(0)
    layer, q = FourierLayer(nn.Identity(), 3, 5), torch.randn(2, 3, n, n)
    spectrum, kept = torch.fft.rfftn(q, dim=(3, 2)), torch.arange(-5, 5)
    mixed = torch.zeros_like(spectrum)
    mixing = torch.view_as_complex(layer.mixing).view(5, 10, 3, 3)
    mixed[:, :, :5, kept] = torch.einsum("bikl,klio->bokl", spectrum[:, :, :5, kept], mixing)
    with arithmetic("cpu", threads):
        torch.testing.assert_close(layer(q), q + torch.fft.irfftn(mixed, (n, n), dim=(3, 2)))


@pytest.mark.parametrize("design", [FNOArchitecture(history=3, kernel=3), ResNetArchitecture(layers=5, comoving=True)])
def test_a_periodic_network_has_no_edges(design):
    torch.manual_seed(0)
    network = design.build(Burgers())
    nn.init.normal_(network.layers[-1].weight)
    window = network.first_window(torch.from_numpy(states(1)))
    shifted = network(window.roll((5, 40), (-2, -1)), 0.02, {})
    torch.testing.assert_close(shifted, network(window, 0.02, {}).roll((5, 40), (-2, -1)), atol=2e-5, rtol=0)


def test_default_sizes_are_the_papers():
    assert sum(isinstance(module, nn.Conv2d) for module in ResNetArchitecture().build(Burgers()).modules()) == 27
    layers = [module for module in FNOArchitecture().build(Burgers()).modules() if isinstance(module, FourierLayer)]
    assert [layer.mixing.shape for layer in layers] == [(24 * 12, 20, 20, 2)] * 4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "limit"), [("fno", 0.05), ("resnet", 0.03), ("fno-residual", 0.079), ("resnet-residual", 0.079)]
)
def test_shipped_burgers_networks_on_fresh_members(name, limit, device):
    initial = np.concatenate([states(6, seed=21), states(4, seed=21, coefficients="uniform")])
    true = frames(shoal.load("burgers/solver").predict(initial))
    predicted = frames(shoal.load(f"burgers/{name}").predict(initial, device=device))
    errors = relative_error(predicted, true)
    assert errors[:6].mean() < limit
    assert errors[6:].mean() < 2 * limit
    assert r_squared(predicted[:6], true[:6]).mean() > (0.99 if limit <= 0.05 else 0.97)


def test_the_fno_keeps_its_error_on_finer_grids_odd_ones_too():
    def error(grid):
        initial = states(1, seed=4, grid=grid)
        answers = (shoal.load(name, grid=grid).predict(initial, [0.1, 1]) for name in ("burgers/fno", "burgers/solver"))
        return relative_error(*map(frames, answers)).mean()

    assert max(error(95), error(128), error(192)) < 1.5 * error(64)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["heat/fno", "heat/resnet"])
def test_shipped_heat_networks_on_fresh_members(name, device):
    def errors(initial):
        true = shoal.load("heat/solver").predict(initial)["u"].values[:, :, np.newaxis]
        predicted = shoal.load(name).predict(initial, device=device)["u"].values[:, :, np.newaxis]
        return relative_error(predicted, true).mean(), relative_error(initial[:, np.newaxis], true).mean()

    def draw(distribution):
        return distribution.realise(distribution.draw(np.random.default_rng(21), 4))

    error, unchanged = errors(draw(Hills(Heat())))
    assert error < min(0.002, unchanged / 10)
    assert errors(-30 * draw(Hills(Heat())))[0] < 0.004
    assert errors(draw(Noise((1, 64, 64))))[0] < 0.04


@pytest.mark.parametrize("name", ["heat/fno", "burgers/resnet"])
def test_attributions_add_up_to_the_change_in_the_output(name):
    explanation = shoal.explain(name, point=(0.4, 0.55))
    assert abs(explanation["change"]).max() > 0.01
    totals = explanation["attribution"].sum(["lag", "component", "x", "y"])
    np.testing.assert_allclose(totals, explanation["change"], atol=1e-5)
    np.testing.assert_allclose(explanation["share"].sum("lag"), 1, rtol=1e-5)
    assert (explanation["share"].sel(lag=1) > 0.5).all()


def test_the_heat_resnet_has_learned_the_schemes_stencil():
    explanation = shoal.explain("heat/resnet")
    assert explanation["scheme_stencil"].sum().item() == pytest.approx(1)
    np.testing.assert_allclose(explanation["stencil"], explanation["scheme_stencil"], atol=0.02)


def test_what_deeplift_has_no_rule_for_is_refused():
    with pytest.raises(shoal.ShoalError, match="no rule for GELU"):
        prepare_activations(nn.Sequential(nn.ReLU(), nn.GELU()))
    with pytest.raises(shoal.ShoalError, match="explain an fno or a resnet"):
        shoal.explain("burgers/stencil")
