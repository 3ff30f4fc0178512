"""Optimizers, schedules, clipping and loss scaling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from inputs import cube, x
from store import Topic
from torch import optim
from torch.optim import lr_scheduler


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


def parameters() -> list[torch.Tensor]:
    """A wide matrix and a tall one."""
    return [x.detach().clone().requires_grad_(), cube.detach()[0].T.clone().requires_grad_()]


def parameters_of(optimizer: optim.Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def loss_of(optimizer: optim.Optimizer, step: int) -> torch.Tensor:
    """The second parameter has a gradient only in the odd steps."""
    always, sometimes = parameters_of(optimizer)
    return (always * cube.detach()[1]).sin().sum() + (sometimes.square().sum() if step % 2 else 0)


def weights_of(optimizer: optim.Optimizer) -> list[torch.Tensor]:
    return [weight.detach() for weight in parameters_of(optimizer)]


def trained(optimizer: optim.Optimizer, max_norm: float | None = None) -> list[torch.Tensor]:
    norms = []
    for step in range(5):
        optimizer.zero_grad()
        loss_of(optimizer, step).backward()
        if max_norm is not None:
            norms.append(torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], max_norm))
        optimizer.step()
    return weights_of(optimizer) + norms


case = Topic("optimizers")
case(
    "trained(SGD(parameters(), {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.05}), mode)",
    trained(optim.SGD(parameters(), lr=0.1, momentum=0.9, weight_decay=0.05)),
)
case(
    "trained(SGD(parameters(), {.lr = 0.1, .momentum = 0.9, .nesterov = true}), mode)",
    trained(optim.SGD(parameters(), lr=0.1, momentum=0.9, nesterov=True)),
)
case(
    "trained(Adam(parameters(), {.lr = 0.1, .b1 = 0.8, .b2 = 0.9, .eps = 1e-3, .weight_decay = 0.05}), mode)",
    trained(optim.Adam(parameters(), lr=0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.05)),
)
case("trained(AdamW(parameters(), {.lr = 0.1}), mode)", trained(optim.AdamW(parameters(), lr=0.1)))
case(
    "trained(LAMB(parameters(), {.lr = 0.1, .weight_decay = 0.05}), mode)",
    trained(LAMB(parameters(), lr=0.1, eps=1e-6, weight_decay=0.05)),
)
case(
    "trained(LARS(parameters(), {.lr = 20, .momentum = 0.9, .weight_decay = 0.05}), mode)",
    trained(LARS(parameters(), lr=20, momentum=0.9, weight_decay=0.05)),
)
wide, tall = parameters()
own = {"params": [tall], "lr": 0.3, "betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.2}
case(
    "trained(AdamW(both, {.lr = 0.1}, {AdamGroup{{both[1]}, 0.3, 0.5, 0.9, 1e-3, 0.2}}), mode)",
    trained(optim.AdamW([{"params": [wide]}, own], lr=0.1)),
)
wide, tall = parameters()
own = {"params": [wide], "lr": 0.05, "momentum": 0.9, "weight_decay": 0.1, "nesterov": True}
case(
    "trained(SGD(others, {.lr = 0.1}, {SGDGroup{{others[0]}, 0.05, 0.9, 0.1, true}}), mode)",
    trained(optim.SGD([own, {"params": [tall]}], lr=0.1)),
)
case(
    'trained(CustomOptimizer(parameters(), {.lr = 0.1, .moments = {"v"}}, rmsprop), mode)',
    trained(optim.RMSprop(parameters(), lr=0.1)),
)
with muon_in_float32():
    case("trained(Muon(parameters(), {.lr = 0.1}), mode)", trained(optim.Muon(parameters(), lr=0.1)))
    case(
        "trained(Muon(parameters(), {.lr = 0.1, .momentum = 0.8, .nesterov = false}), mode)",
        trained(optim.Muon(parameters(), lr=0.1, momentum=0.8, nesterov=False)),
    )
case(
    "trained(SGD(parameters(), {.lr = 0.1}), mode, [](const auto& p) { return nn::clip_grad_norm(p, 4); })",
    trained(optim.SGD(parameters(), lr=0.1), max_norm=4),
)


def momentum_defaults(optimizer: optim.Optimizer) -> torch.Tensor:
    options = optimizer.defaults
    return torch.tensor([options[key] for key in ("lr", "momentum", "weight_decay", "nesterov")], dtype=torch.double)


def adam_defaults(optimizer: optim.Optimizer) -> torch.Tensor:
    options = optimizer.defaults
    return torch.tensor([options["lr"], *options["betas"], options["eps"], options["weight_decay"]], dtype=torch.double)


case = Topic("default_options")
case("momentum_options(SGDOptions())", momentum_defaults(optim.SGD(parameters())))
case("momentum_options(MuonOptions())", momentum_defaults(optim.Muon(parameters())))
case("adam_options(AdamOptions())", adam_defaults(optim.Adam(parameters())))
case("adam_options(AdamWOptions())", adam_defaults(optim.AdamW(parameters())))
case("adam_options(LAMBOptions())", adam_defaults(optim.Adam(parameters(), eps=1e-6)))  # The paper's epsilon.
scaler = torch.amp.GradScaler("cpu")
settings = [scaler.get_scale(), scaler.get_growth_factor(), scaler.get_backoff_factor(), scaler.get_growth_interval()]
case("scaler_options(LossScalerOptions())", torch.tensor(settings, dtype=torch.double))


def trained_with(scaler: torch.amp.GradScaler) -> list[torch.Tensor]:
    """The fourth step overflows, one good step after the scale has grown."""
    optimizer = optim.SGD(parameters(), lr=0.1, momentum=0.9)
    scales = []
    for step in range(7):
        optimizer.zero_grad()
        scaler.scale(loss_of(optimizer, 1) * (torch.inf if step == 3 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    return [*weights_of(optimizer), torch.tensor(scales)]


case = Topic("loss_scaling")
case(
    "trained_with(LossScaler(restless), mode)",
    trained_with(torch.amp.GradScaler("cpu", 64, growth_factor=3, backoff_factor=0.25, growth_interval=2)),
)


def rates(make: Callable[[optim.Optimizer], Any], steps: int = 12) -> torch.Tensor:
    """Twelve rates. After `steps` of them ours stay, where PyTorch's would rise again."""
    optimizer = optim.SGD(parameters(), lr=0.5)
    schedule = make(optimizer)
    seen = []
    for _ in range(steps):
        seen.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    return torch.tensor(seen + seen[-1:] * (12 - steps))


def warm_cosine(optimizer: optim.Optimizer) -> Any:
    phases = [lr_scheduler.LinearLR(optimizer, 1 / 3, 1, 2), lr_scheduler.CosineAnnealingLR(optimizer, 6, 0.01)]
    return lr_scheduler.SequentialLR(optimizer, phases, [3])


def one_cycle(**options: float) -> Callable[[optim.Optimizer], Any]:
    return lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 2, 10, cycle_momentum=False, **options)


case = Topic("schedules")
case("rates(StepLR(restarted(), {.step_size = 3, .gamma = 0.5}))", rates(lambda o: lr_scheduler.StepLR(o, 3, 0.5)))
case("rates(StepLR(restarted(), {.step_size = 5}))", rates(lambda o: lr_scheduler.StepLR(o, 5)))
case(
    "rates(LambdaLR(restarted(), [](const auto& taken) { return (taken / 4).minimum(1); }))",
    rates(lambda o: lr_scheduler.LambdaLR(o, lambda steps: min(steps / 4, 1.0))),
)
case("rates(CosineAnnealingLR(restarted(), {.steps = 9}))", rates(lambda o: lr_scheduler.CosineAnnealingLR(o, 9), 10))
case("rates(CosineAnnealingLR(restarted(), {.steps = 9, .min_lr = 0.01, .warmup_steps = 3}))", rates(warm_cosine, 10))
case("rates(OneCycleLR(restarted(), {.max_lr = 2, .steps = 10}))", rates(one_cycle(), 10))
case(
    "rates(OneCycleLR(restarted(), {.max_lr = 2, .steps = 10, .pct_start = 0.45, .div_factor = 4}))",
    rates(one_cycle(pct_start=0.45, div_factor=4), 10),
)
case(
    "rates(OneCycleLR(restarted(), {.max_lr = 2, .steps = 10, .final_div_factor = 8}))",
    rates(one_cycle(final_div_factor=8), 10),
)
