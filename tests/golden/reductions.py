"""Reductions, and the operations that work along an axis."""

from typing import Any

import torch
from inputs import cube, faint, flags, special, ties, whole, x
from store import Topic
from torch.linalg import vector_norm
from torch.nn import functional as F


def chosen(result: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Values and their positions, which tinygrad.hpp gives as int32."""
    return result.values, result.indices.int()


case = Topic("reductions")
case("x.sum()", x.sum())
case("cube.sum(axis<0, -1>, keepdim)", cube.sum((0, -1), keepdim=True))
case("flags.sum(axis<1>)", flags.sum(1))
case("ties.prod(axis<1>)", ties.prod(1))
case("x.mean(axis<0>)", x.mean(0))
case("ties.max(axis<1>)", ties.amax(1))
case("ties.min(axis<1>)", ties.amin(1))
case("special.max(axis<1>)", special.amax(1))
case("special.min(axis<1>)", special.amin(1))
case("ties.argmax(axis<1>)", ties.argmax(1).int())
case("ties.argmin(axis<1>)", ties.argmin(1).int())
case("special.argmax(axis<1>)", special.argmax(1).int())
case("special.argmin(axis<1>)", special.argmin(1).int())
case("cube.argmax()", cube.argmax().int())
case("whole.argmin(axis<0>, keepdim)", whole.argmin(0, keepdim=True).int())
case("flags.any(axis<1>)", flags.any(1))
case("flags.all(axis<1>)", flags.all(1))
case("ties.all(axis<1>)", ties.all(1))
case("x.logsumexp(axis<1>)", x.logsumexp(1))
case("special.logsumexp(axis<1>)", special.logsumexp(1))

case = Topic("spreads")
case("x.var(axis<1>)", x.var(1))
case("x.std(axis<1>, correction<2>)", x.std(1, correction=2))
case("cube.std_mean(axis<0, 2>)", torch.std_mean(cube, (0, 2)))
case("cube.var_mean(axis<1>, correction<0>, keepdim)", torch.var_mean(cube, 1, correction=0, keepdim=True))
case("cube.norm()", cube.norm())
case("ties.norm(0.0F, axis<1>)", vector_norm(ties, 0, 1))
case("ties.norm(1.0F, axis<1>)", vector_norm(ties, 1, 1))
case("ties.norm(3.0F, axis<1>)", vector_norm(ties, 3, 1))
case("x.norm(0.5F, axis<1>)", vector_norm(x, 0.5, 1))
case("ties.norm(0.5F, axis<1>)", vector_norm(ties, 0.5, 1))
case("ties.norm(-1.0F, axis<1>)", vector_norm(ties, -1, 1))
case("x.norm(-2.0F, axis<1>)", vector_norm(x, -2, 1))
case("ties.norm(inf, axis<1>)", vector_norm(ties, torch.inf, 1))
case("x.norm(-inf, axis<1>)", vector_norm(x, -torch.inf, 1))

case = Topic("normalising")
case("x.softmax()", x.softmax(-1))
case("special.softmax()", special.softmax(-1))
case("cube.softmax(axis<1>)", cube.softmax(1))
case("cube.softmin(axis<1>)", (-cube).softmax(1))
case("x.log_softmax()", x.log_softmax(-1))
case("special.log_softmax()", special.log_softmax(-1))
case("cube.log_softmax(axis<1>)", cube.log_softmax(1))
case("cube.layernorm()", F.layer_norm(cube, [4]))
case("faint.layernorm()", F.layer_norm(faint, [4]))
case("cube.layernorm(0.1, axis<1, 2>)", F.layer_norm(cube, [3, 4], eps=0.1))
case("cube.normalize()", F.normalize(cube))
case("x.normalize(1, 2.5, axis<0>)", F.normalize(x, 1, 0, 2.5))

case = Topic("sorts")
case("ties.sort()", chosen(ties.sort(stable=True)))
case("special.sort()", chosen(special.sort(stable=True)))
case("ties.sort(axis<0>, descending)", chosen(ties.sort(dim=0, descending=True, stable=True)))
case("ties.argsort()", ties.argsort(stable=True).int())
case("whole.argsort(axis<0>, descending)", whole.argsort(dim=0, descending=True, stable=True).int())
case("x.topk(top<3>)", chosen(x.topk(3)))
case("x.topk(top<2>, axis<0>)", chosen(x.topk(2, 0)))

case = Topic("scans")
case("x.cumsum()", x.cumsum(0))
case("whole.cumsum(axis<1>)", whole.cumsum(1))
case("ties.cumprod(axis<1>)", ties.cumprod(1))
case("whole.cumprod()", whole.cumprod(0))
case("x.logcumsumexp(axis<1>)", x.logcumsumexp(1))
case("special.logcumsumexp(axis<1>)", special.logcumsumexp(1))
case("ties.cummax(axis<1>)", chosen(ties.cummax(1)))
case("ties.cummin(axis<1>)", chosen(ties.cummin(1)))
case("special.cummax(axis<1>)", chosen(special.cummax(1)))
case("special.cummin(axis<1>)", chosen(special.cummin(1)))
case("whole.cummax()", chosen(whole.cummax(0)))
