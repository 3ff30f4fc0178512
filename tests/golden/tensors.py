"""Making and assigning tensors, the 16-bit floats, and the ways to ask for a gradient."""

import torch
from inputs import image, row, whole, x, y
from store import Topic
from torch.nn import functional as F

case = Topic("creation")
case("zeros<3, 4>()", torch.zeros(3, 4))
case("empty<3, 4>()", torch.zeros(3, 4))  # PyTorch promises no values.
case("ones<3, 4>(dtype<int>)", torch.ones(3, 4, dtype=torch.int32))
case("full<3, 4>(-2.5)", torch.full((3, 4), -2.5))
case("eye<3, 4>()", torch.eye(3, 4))
case("eye<4>()", torch.eye(4))
case("arange<4>()", torch.arange(4).int())
case("arange<4>(5, -3)", torch.arange(5, -5, -3).int())
case("arange<4>(0.5, 0.25, dtype<float>)", torch.arange(0.5, 1.5, 0.25))
case("linspace<7>(2, -1.5)", torch.linspace(2, -1.5, 7))
case("linspace<7>(-5, 6, dtype<int>)", torch.linspace(-5, 6, 7, dtype=torch.int32))
case("zeros_like(whole)", torch.zeros_like(whole))
case("empty_like(x)", torch.zeros_like(x))
case("ones_like(x)", torch.ones_like(x))
case("full_like(whole, 2.5, dtype<float>)", torch.full_like(whole, 2.5, dtype=torch.float32))
case("Tensor<int, 3, 4>::from(whole.to_vector())", torch.tensor(whole.tolist()).int())

case = Topic("assignment")
case("x.clone()", x.clone())
case("x.clone().assign(row)", x.clone().copy_(row))
case("x.clone() += y", x.clone().add_(y))
case("x.clone() -= y", x.clone().sub_(y))
case("x.clone() *= y", x.clone().mul_(y))
case("x.clone() /= y", x.clone().div_(y))

# Each result is computed in float32 and rounded once.
case = Topic("narrow_floats")
for name, dtype in {"halves": torch.half, "bfloats": torch.bfloat16}.items():
    wide = image[0, 0].detach().to(dtype).float()
    case(name, wide.to(dtype))
    case(f"{name} * 0.1", (wide * 0.1).to(dtype))
    case(f"{name}.sum(axis<1>)", wide.sum(1).to(dtype))
    case(f"{name}.var(axis<0>)", wide.var(0).to(dtype))
    case(f"{name}.cumsum(axis<1>)", wide.cumsum(1).to(dtype))
    case(f"{name}.softmax()", wide.softmax(1).to(dtype))
    case(f"{name}.matmul({name}.transpose())", (wide @ wide.T).to(dtype))
    case(f"{name}.gelu()", F.gelu(wide, approximate="tanh").to(dtype))
    case(f"{name}.layernorm()", F.layer_norm(wide, [6]).to(dtype))

# Every other one lies halfway between two halves, or two bfloat16s. Read as integers, the results must be exact.
near_ties = 1 + torch.arange(12).reshape(3, 4) / 2048
case("near_ties.cast(dtype<half>).bitcast(dtype<std::int16_t>)", near_ties.half().view(torch.int16))
case(
    "(near_ties * 8 - 7).cast(dtype<bfloat16>).bitcast(dtype<std::int16_t>)",
    (near_ties * 8 - 7).bfloat16().view(torch.int16),
)

# A constant that passed through a float32 on its way would show here.
case = Topic("doubles")
doubles = x.detach().double()
case("doubles.selu()", F.selu(doubles))
case("doubles.gelu()", F.gelu(doubles, approximate="tanh"))
case("doubles.gelu_erf()", F.gelu(doubles))
case("doubles.abs().log2()", doubles.abs().log2())
case("doubles * 0.1", doubles * 0.1)
case("doubles.layernorm()", F.layer_norm(doubles, [4]))


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(_: object, value: torch.Tensor) -> torch.Tensor:
        return value.sign()

    @staticmethod
    def backward(_: object, dy: torch.Tensor) -> torch.Tensor:
        return dy * 3


case = Topic("gradients")
case("x * x.detach()", x * x.detach())
case("gradient((x * y).sin().sum(), x, y)", torch.autograd.grad((x * y).sin().sum(), (x, y), create_graph=True))
case("custom_gradient(x.sign(), tripled, x)", StraightThrough.apply(x))

leaf = x.detach().requires_grad_()
(leaf * y.detach()).sum().backward()
(leaf * leaf).sum().backward()
case("((leaf * leaf).sum().backward(), leaf.grad().clone())", leaf.grad)
leaf.grad.zero_()
case("(leaf.zero_grad(), leaf.grad().clone())", leaf.grad)
case("x * y.clone().requires_grad()", x * y.detach().requires_grad_())
