"""Writes values.safetensors: inputs, and what PyTorch computes from them. Needs safetensors and torch.

A tuple of results is stored as NAME.0, NAME.1 and so on, and a module's state under NAME.state.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import safetensors.torch
import torch
from torch import nn
from torch.nn import functional as F

VALUES: dict[str, torch.Tensor] = {}
STEPS = 5


def keep(**results: Any) -> None:
    for name, result in results.items():
        if isinstance(result, torch.Tensor):
            assert name not in VALUES, name
            VALUES[name] = result.detach().contiguous().clone()
        else:
            parts = result.items() if isinstance(result, dict) else enumerate(result)
            keep(**{f"{name}.{key}": part for key, part in parts})


def given(name: str, value: torch.Tensor) -> torch.Tensor:
    keep(**{name: value})
    return value


def chosen(result: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Values and their positions, which tinygrad.hpp gives as int32."""
    return result.values, result.indices.int()


torch.manual_seed(0)
x = given("x", torch.randn(3, 4))
cube = given("cube", torch.randn(2, 3, 4))
image = given("image", torch.randn(2, 4, 5, 6))
volume = given("volume", torch.randn(1, 2, 3, 4, 4))
special = given("special", torch.tensor([[1, 1, 0, 3], [-torch.inf, -torch.inf, 90, 200], [2, torch.nan, 5, -1]]))
whole = given("whole", torch.randint(-9, 9, (3, 4), dtype=torch.int32))


def reductions() -> None:
    keep(
        std_mean=torch.std_mean(cube, (0, 2)),
        var_mean=torch.var_mean(cube, 1, correction=0, keepdim=True),
        norm=cube.norm(),
        norms=[torch.linalg.vector_norm(x, order, 1) for order in (0, 1, 3, 0.5, -2, torch.inf, -torch.inf)],
        normalize=F.normalize(cube),
        normalize_with_options=F.normalize(x, 1, 0, 2.5),
        cummax=chosen(special.cummax(1)),
        cummin=chosen(special.cummin(1)),
        cummax_of_integers=chosen(whole.cummax(0)),
        logcumsumexp=cube.logcumsumexp(1),
        logcumsumexp_of_special=special.logcumsumexp(1),
        isclose=special.isclose(special.round() + 0.01, rtol=0.004, atol=0.001),
    )


def movements() -> None:
    keep(
        unfold=image[0, 0].unfold(1, 3, 2),
        unfold_first_axis=cube.unfold(0, 2, 1),
        unflatten=cube.unflatten(-1, (-1, 2)),
        repeat_interleave=x.repeat_interleave(2, 0),
        repeat_interleave_flat=whole.repeat_interleave(3),
        diag=[x[0].diag(), x[0].diag(2), x[0].diag(-1), x.diag(1), x.diag(-2), x.diag(5)],
        diagonal=[cube.diagonal(), cube.diagonal(1, 2, 0), cube.diagonal(-1, -2, -1)],
        meshgrid=torch.meshgrid(x[0], x[:, 1], cube[:, 0, 0], indexing="ij"),
    )


def scatters() -> None:
    positions = given("positions", torch.tensor([[0, 0, 0], [3, 1, 3]]))
    modes = [(mode, own) for own in (True, False) for mode in ("sum", "mean", "prod", "amax", "amin")]
    for name, base in {"scatter_reduce": x, "scatter_reduce_integers": whole}.items():
        keep(**{name: [base.scatter_reduce(1, positions, base.flip(0), mode, include_self=own) for mode, own in modes]})


def pools() -> None:
    keep(
        adaptive=[F.adaptive_avg_pool2d(image[:1, :2], size) for size in ((1, 1), (3, 4), (7, 2))],
        max_pool1d=[F.max_pool1d(cube, 2), F.max_pool1d(image[0], 2, 2, 1, 3, ceil_mode=True)],
        avg_pool1d=[F.avg_pool1d(cube, 2), F.avg_pool1d(image[0], 3, 2, 1, ceil_mode=True)],
        max_pool3d=F.max_pool3d(volume, (2, 2, 3), 1),
    )


def products() -> None:
    keep(
        einsum=[
            torch.einsum("...ij,kj->...ik", cube, x),
            torch.einsum("...j,...j", cube, x),
            torch.einsum("kj,ij", x, cube[0, :2]),
            torch.einsum("b...a", image[:, :2, :2]),
            torch.einsum("ii", x[:, :3]),
            torch.einsum("i...,i...->...", cube, cube[:, :1]),
        ]
    )
    keys, values = image[:, :2, :3], image[:, 2:, 2:]
    mask = given("mask", torch.tensor([[1, 0, 1], [0, 0, 0], [1, 1, 1], [0, 1, 0], [0, 1, 1]]).bool())
    keep(
        grouped_attention=[
            F.scaled_dot_product_attention(image, keys, values, enable_gqa=True, is_causal=True),
            F.scaled_dot_product_attention(image, keys, values, mask, enable_gqa=True),
            F.scaled_dot_product_attention(image, keys[:, :1], values[:, :1], enable_gqa=True),
        ]
    )


def losses() -> None:
    labels = given("labels", torch.tensor([[2, 0, -100, 1], [1, 1, 2, -100]]))
    weights = given("class_weights", torch.tensor([0.5, 2, 1.25]))
    soft = given("soft", torch.randn(2, 3, 4).softmax(1))
    for reduction in ("mean", "sum", "none"):
        results = [
            F.cross_entropy(cube, labels, weights, reduction=reduction),
            F.cross_entropy(cube, labels, label_smoothing=0.2, reduction=reduction),
            F.cross_entropy(cube, labels, weights, label_smoothing=0.2, reduction=reduction),
            F.cross_entropy(cube, soft, weights, label_smoothing=0.2, reduction=reduction),
            F.nll_loss(cube, labels, weights, reduction=reduction),
            F.mse_loss(cube, soft, reduction=reduction),
            F.l1_loss(cube, soft, reduction=reduction),
            F.binary_cross_entropy(soft, soft.flip(0), x.abs(), reduction=reduction),
            F.binary_cross_entropy_with_logits(cube * 30, soft, reduction=reduction),
        ]
        keep(**{f"losses_{reduction}": results})


def narrow_floats() -> None:
    """Each result is computed in float32 and rounded once."""
    for name, dtype in {"half": torch.half, "bfloat16": torch.bfloat16}.items():
        narrow = image[0, 0].to(dtype)
        wide = narrow.float()
        results = [wide, wide * 0.1, wide.sum(1), wide.var(0), wide.cumsum(1), wide.softmax(1), wide @ wide.T]
        results += [F.gelu(wide, approximate="tanh"), F.layer_norm(wide, [6])]
        keep(**{name: [result.to(dtype) for result in results]})


def layer(name: str, module: nn.Module, *inputs: Any) -> None:
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.uniform_(-0.5, 0.5)
    keep(**{f"{name}.state": module.state_dict()})
    keep(**{name: module(*inputs)})


def layers() -> None:
    state = cube[0, :, :2]
    layer("gru", nn.GRUCell(4, 2), x, state)
    layer("gru_without_bias", nn.GRUCell(4, 2, bias=False), x, state)
    layer("lstm", nn.LSTMCell(4, 2), x, (state, -state))
    layer("conv1d", nn.Conv1d(3, 2, 2, padding=1, dilation=2), cube)
    layer("conv2d", nn.Conv2d(4, 2, (2, 3), (1, 2), (0, 1), groups=2, bias=False), image)
    layer("conv3d", nn.Conv3d(2, 3, (2, 3, 1), (1, 2, 3), 1), volume)
    layer("conv_transpose1d", nn.ConvTranspose1d(3, 2, 3, 2, 1, 1), cube)
    layer("conv_transpose2d", nn.ConvTranspose2d(4, 2, (1, 2), (2, 1), groups=2), image)
    layer("layer_norm", nn.LayerNorm(4, bias=False), cube)
    layer("rms_norm", nn.RMSNorm(4, eps=1e-6), cube)
    layer("group_norm", nn.GroupNorm(2, 4), x)
    layer("instance_norm", nn.InstanceNorm1d(3), cube)
    head = [nn.AdaptiveAvgPool2d((2, 1)), nn.Flatten(), nn.LeakyReLU(), nn.Linear(6, 2), nn.LogSoftmax(-1)]
    layer("sequential", nn.Sequential(nn.Conv2d(4, 3, 1), nn.GELU(), nn.MaxPool2d(2, 1), *head), image)

    batch_norm = nn.BatchNorm1d(3, momentum=0.3)
    layer("batch_norm", batch_norm, cube)
    keep(batch_norm_trained=batch_norm.state_dict(), batch_norm_inference=batch_norm.eval()(cube))


def trust(weight_size: torch.Tensor, update_size: torch.Tensor) -> torch.Tensor | float:
    return weight_size / update_size if weight_size > 0 and update_size > 0 else 1.0


class LARS(torch.optim.SGD):
    """You, Gitman and Ginsburg 2017, algorithm 1. PyTorch has none."""

    @torch.no_grad()
    def step(self) -> None:
        lr, momentum, decay = (self.defaults[key] for key in ("lr", "momentum", "weight_decay"))
        for w in (w for w in self.param_groups[0]["params"] if w.grad is not None):
            local_lr = trust(0.001 * w.norm(), w.grad.norm() + decay * w.norm())
            state = self.state[w]
            state["v"] = momentum * state.get("v", 0) + lr * local_lr * (w.grad + decay * w)
            w -= state["v"]


class LAMB(torch.optim.AdamW):
    """You et al. 2019, algorithm 2. PyTorch has none."""

    @torch.no_grad()
    def step(self) -> None:
        lr, (b1, b2), eps, decay = (self.defaults[key] for key in ("lr", "betas", "eps", "weight_decay"))
        for w in (w for w in self.param_groups[0]["params"] if w.grad is not None):
            state = self.state[w]
            t = state["t"] = state.get("t", 0) + 1
            m = state["m"] = b1 * state.get("m", 0) + (1 - b1) * w.grad
            v = state["v"] = b2 * state.get("v", 0) + (1 - b2) * w.grad**2
            update = m / (1 - b1**t) / ((v / (1 - b2**t)).sqrt() + eps) + decay * w
            w -= lr * trust(w.norm(), update.norm()) * update


def muon_in_float32() -> Any:
    """PyTorch orthogonalizes in bfloat16, whose noise would hide a wrong constant."""
    return mock.patch.object(torch, "bfloat16", torch.float32)


def train(make: Callable[[list[torch.Tensor]], torch.optim.Optimizer], max_norm: float | None = None) -> Any:
    """The second parameter has a gradient only in the odd steps."""
    always, sometimes = x.clone().requires_grad_(), cube[0].T.clone().requires_grad_()
    optimizer = make([always, sometimes])
    norms = []
    for step in range(STEPS):
        optimizer.zero_grad()
        ((always * cube[1]).sin().sum() + (sometimes.square().sum() if step % 2 else 0)).backward()
        if max_norm is not None:
            norms.append(nn.utils.clip_grad_norm_([always, sometimes], max_norm))
        optimizer.step()
    return always, sometimes, *norms


def optimizers() -> None:
    optim = torch.optim
    keep(
        sgd=train(lambda p: optim.SGD(p, lr=0.1, momentum=0.9, weight_decay=0.05)),
        nesterov=train(lambda p: optim.SGD(p, lr=0.1, momentum=0.9, nesterov=True)),
        adam=train(lambda p: optim.Adam(p, lr=0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.05)),
        adamw=train(lambda p: optim.AdamW(p, lr=0.1)),
        lamb=train(lambda p: LAMB(p, lr=0.1, eps=1e-6, weight_decay=0.05)),
        lars=train(lambda p: LARS(p, lr=20, momentum=0.9, weight_decay=0.05)),
        clipped=train(lambda p: optim.SGD(p, lr=0.1), max_norm=4),
    )
    with muon_in_float32():
        keep(muon=train(lambda p: optim.Muon(p, lr=0.1)))


def rates(make: Callable[[torch.optim.Optimizer], Any]) -> torch.Tensor:
    optimizer = torch.optim.SGD([x.clone().requires_grad_()], lr=0.5)
    schedule = make(optimizer)
    seen = []
    for _ in range(10):
        seen.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    return torch.tensor(seen)


def schedules() -> None:
    lr = torch.optim.lr_scheduler
    keep(
        step_lr=rates(lambda o: lr.StepLR(o, 3, 0.5)),
        cosine_lr=rates(lambda o: lr.CosineAnnealingLR(o, 9, 0.01)),
        warm_cosine_lr=rates(
            lambda o: lr.SequentialLR(o, [lr.LinearLR(o, 1 / 3, 1, 2), lr.CosineAnnealingLR(o, 6)], [3])
        ),
        one_cycle_lr=rates(lambda o: lr.OneCycleLR(o, 2, 10, pct_start=0.35, cycle_momentum=False)),
    )


for group in (reductions, movements, scatters, pools, products, losses, narrow_floats, layers, optimizers, schedules):
    group()
safetensors.torch.save_file(VALUES, Path(__file__).with_name("values.safetensors"), {"torch": torch.__version__})
