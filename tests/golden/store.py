"""What make.py writes: for each case, named by its C++ expression, what PyTorch computes.

A tensor's name is TOPIC#EXPRESSION#PART, or that of an input. comparison.hpp reads the parts that this writes.
"""

from __future__ import annotations

from typing import Any

import torch

VALUES: dict[str, torch.Tensor] = {}
LEAVES: dict[str, torch.Tensor] = {}


def keep(name: str, value: torch.Tensor) -> None:
    assert name not in VALUES, f"{name} is stored twice"
    VALUES[name] = value.detach().clone(memory_format=torch.contiguous_format)


def given(name: str, value: torch.Tensor) -> torch.Tensor:
    """An input. If it requires a gradient, every case that uses it keeps one."""
    keep(name, value)
    if value.requires_grad:
        LEAVES[name] = value
    return value


def parts_of(results: Any) -> dict[str, torch.Tensor]:
    if isinstance(results, dict):
        return dict(results)
    return {str(i): part for i, part in enumerate([results] if isinstance(results, torch.Tensor) else results)}


def weighted_sum(results: list[torch.Tensor]) -> torch.Tensor:
    """Unequal weights of both signs, so that a gradient that lands on the wrong element shows."""
    elements = torch.cat([result.flatten() for result in results if result.is_floating_point()])
    positions = torch.arange(len(elements))
    return (elements * (positions * 7 % 23 - 10.5) / 8).sum()


class Topic:
    """The cases of the GOLDEN_TOPIC with this name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def keep(self, expression: str, parts: dict[str, torch.Tensor], prefix: str = "") -> None:
        for part, value in parts.items():
            keep(f"{self.name}#{expression}#{prefix}{part}", value)

    def __call__(self, expression: str, results: Any, parameters: dict[str, torch.Tensor] | None = None) -> None:
        """Keeps a tensor, or a tuple or dict of them, and the gradient by each leaf behind them."""
        parts = parts_of(results)
        self.keep(expression, parts)
        if not any(part.requires_grad for part in parts.values()):
            return
        leaves = LEAVES | (parameters or {})
        loss = weighted_sum([parts[name] for name in sorted(parts)])
        gradients = torch.autograd.grad(loss, list(leaves.values()), retain_graph=True, allow_unused=True)
        reached = {name: gradient for name, gradient in zip(leaves, gradients, strict=True) if gradient is not None}
        self.keep(expression, reached, "gradient.")

    def layer(self, expression: str, module: torch.nn.Module, *inputs: Any) -> None:
        """Gives the module arbitrary weights, and keeps them too."""
        self.randomize(expression, module)
        self(expression, module(*inputs), dict(module.named_parameters()))

    def randomize(self, expression: str, module: torch.nn.Module) -> None:
        torch.manual_seed(0)  # So that a new case changes no other.
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(0.5 if name.endswith("running_var") else -1, 1)
        self.keep(expression, module.state_dict(), "state.")

    def distribution(self, expression: str, sample: torch.Tensor) -> None:
        """Keeps the share of a large sample that lies below some cuts.

        If it has few distinct values, they lie just either side of each. Otherwise they are quantiles.
        """
        values = sample.detach().flatten().double().sort().values
        distinct = values.unique()
        if len(distinct) <= 16:
            cuts = torch.stack([distinct - 1e-5, distinct + 1e-5], 1).flatten()
        else:
            levels = torch.tensor([0.002, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 0.998])
            cuts = values[(levels * len(values)).long()]
        shares = torch.searchsorted(values, cuts) / len(values)
        self.keep(expression, {"cuts": cuts.float(), "shares": shares, "type": sample.new_zeros(())})
