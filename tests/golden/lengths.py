"""Bounded axes, which give what slices of the real extents give, and attention over them."""

import torch
from inputs import cube, flags, image, planes, row, ties, x, y
from store import Topic
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

case = Topic("bounded_axes")
case("x.first(axis<1>, 3).softmax().padded(2)", F.pad(x[:, :3].softmax(-1), (0, 1), value=2))
case("ties.nonzero().padded(-1)", F.pad(ties.nonzero().int(), (0, 0, 0, 3), value=-1))
case("ties.first(axis<1>, 3).nonzero().padded()", F.pad(ties[:, :3].nonzero().int(), (0, 0, 0, 5)))
case("cube.masked_select(flags).padded()", F.pad(cube.masked_select(flags), (0, 10)))
case(
    "row.first(axis<0>, 3).masked_select(flags.first(axis<1>, 3)).padded()",
    F.pad(row[:3].masked_select(flags[:, :3]), (0, 7)),
)
case("x.first(axis<0>, 2).var(axis<0>)", x[:2].var(0))
case("x.first(axis<1>, 3).extent(axis<1>)", torch.tensor(x[:, :3].size(1)).int())
case("x.first(axis<1>, 3).positions(axis<1>)", torch.arange(3).int())
case("Tensor<float, upto<3>, 2>::from({1, 2, 3, 4}, {2}).mean()", torch.tensor([[1.0, 2], [3, 4]]).mean())

case = Topic("attention_options")
attend = F.scaled_dot_product_attention
queries = image[:1, :, :2]
lower_right = torch.ones(2, 5).tril(3).bool()
case("x.scaled_dot_product_attention(y, ties, score_scale(0.3))", attend(x, y, ties, scale=0.3))
case(
    "queries.scaled_dot_product_attention(planes, planes, causal_lower_right)",
    attend(queries, planes, planes, lower_right, enable_gqa=True),
)
case(
    "nn::KeyValueCache<1, 2, 8, 6>().update(1, planes.detach(), -planes.detach())",
    [F.pad(sign * planes.detach(), (0, 0, 1, 0)) for sign in (1, -1)],
)
with sdpa_kernel(SDPBackend.MATH):  # The fused kernel has no second derivative.
    case(
        "gradient(x.scaled_dot_product_attention(y, ties, causal).sin().sum(), x, y, ties)",
        torch.autograd.grad(attend(x, y, ties, is_causal=True).sin().sum(), (x, y, ties), create_graph=True),
    )
