"""The operands of the cases. Many share a shape, as each new one costs the C++ side compile time and kernels."""

import torch
from store import given
from torch import inf, nan


def leaf(name: str, value: torch.Tensor) -> torch.Tensor:
    return given(name, value.float().requires_grad_())


torch.manual_seed(0)
x = leaf("x", torch.randn(3, 4))
y = leaf("y", torch.randn(3, 4))
row = leaf("row", torch.randn(4))
cube = leaf("cube", torch.randn(2, 3, 4))
image = leaf("image", torch.randn(2, 4, 5, 6))
planes = leaf("planes", torch.randn(1, 2, 5, 6))
volume = leaf("volume", torch.randn(1, 2, 3, 4, 4))

# Ties and zeros in each row and column, and elements of `steps` that equal those of `ties` or divide them.
ties = leaf("ties", torch.tensor([[2, -1.5, 2, -1.5], [0, 3, 0.5, 3], [2, -1.5, 0, 0]]))
steps = leaf("steps", torch.tensor([[2, 1, -0.75, -1.5], [1, -2, 2, 0.75], [3, -1, -2, 0.5]]))
special = given("special", torch.tensor([[1, 1, 0, 3], [-inf, -inf, 90, 200], [2, nan, 5, -1]]))
faint = given("faint", cube.detach() * 0.002)  # Its variance is small enough for a normalisation's epsilon to count.

# For functions of one argument: on and either side of each kink and each half, and where exp overflows.
sizes = torch.tensor([0.25, 0.5, 1, 1.5, 2.5, 3, 3.5, 6, 6.5, 20, 100])
kinks = leaf("kinks", torch.cat([-sizes.flip(0), torch.tensor([0, 0.7]), sizes]).reshape(4, 6))
unit = leaf("unit", torch.linspace(-0.95, 0.9, 24).reshape(4, 6))
positive = leaf("positive", torch.logspace(-2, 1.3, 24).reshape(4, 6))

whole = given("whole", torch.tensor([[7, -7, 3, -4], [0, 9, -9, 2], [7, -1, 5, -8]]).int())
divisors = given("divisors", torch.tensor([[2, 2, -2, -3], [5, -3, 4, 2], [-7, 3, 6, -1]]).int())
counts = given("counts", torch.tensor([[0, 1, 2, 3], [3, 0, 1, 1], [2, 2, 0, 3]]).int())
flags = given("flags", torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1]]).bool())
positions = given("positions", torch.tensor([[0, 0, 0], [3, 1, 3]]))
distinct = given("distinct", torch.tensor([[2, 0, 3], [1, 3, 0]]))
updates = leaf("updates", torch.tensor([[2, -0.5, 2], [4, 0, 0.5]]))

filters = leaf("filters", torch.randn(4, 2, 2, 3) / 2)
mask = given("mask", torch.tensor([[1, 0, 1], [0, 0, 0], [1, 1, 1], [0, 1, 0], [0, 1, 1]]).bool())
labels = given("labels", torch.tensor([[2, 0, -100, 1], [1, 1, 2, -100]]))
class_weights = given("class_weights", torch.tensor([0.5, 2, 1.25]))
soft = leaf("soft", torch.randn(2, 3, 4).softmax(1))

# Eighths, so that float32 holds their places exactly. Some lie on a pixel, halfway between two, or far outside.
flat_grid = leaf("flat_grid", torch.randint(-11, 12, (2, 4, 7, 2)) / 8 * torch.tensor([1, 1, 1, 3]).view(4, 1, 1))
deep_grid = leaf("deep_grid", torch.randint(-11, 12, (1, 3, 2, 4, 3)) / 8 * torch.tensor([1, 1, 1, 3]).view(4, 1))
