"""Operations that move, cut, join or index elements."""

import torch
from inputs import counts, cube, distinct, divisors, planes, positions, row, ties, updates, whole, x, y
from store import Topic
from torch.nn import functional as F

case = Topic("shapes")
case("cube.reshape(shape<4, -1>)", cube.reshape(4, -1))
case("x.flatten()", x.flatten())
case("cube.flatten(axis<1>)", cube.flatten(1))
case("cube.flatten(axis<0, 1>)", cube.flatten(0, 1))
case("x.unflatten(axis<-1>, shape<-1, 2>)", x.unflatten(-1, (-1, 2)))
case("planes.squeeze()", planes.squeeze())
case("x.unsqueeze(axis<-2>)", x.unsqueeze(-2))
case("cube.permute(axis<1, 2, 0>)", cube.permute(1, 2, 0))
case("cube.transpose()", cube.mT)
case("cube.transpose(axis<0, 2>)", cube.transpose(0, 2))
case(
    'cube.rearrange(pattern<"a b (c d) -> (d a) b c">, given<"c", 2>)',
    cube.unflatten(2, (2, 2)).permute(3, 0, 1, 2).flatten(0, 1),
)
case("x.contiguous()", x.contiguous())
case("planes.contiguous(channels_last)", planes.contiguous(memory_format=torch.channels_last))
case("x.contiguous_backward()", x)

case = Topic("movements")
case("x.expand(shape<2, -1, 4>)", x.expand(2, -1, 4))
case("x.repeat(shape<2, 1, 2>)", x.repeat(2, 1, 2))
case("x.repeat_interleave(repeats<2>, axis<0>)", x.repeat_interleave(2, 0))
case("whole.repeat_interleave(repeats<3>)", whole.repeat_interleave(3))
case("x.flip()", x.flip(0, 1))
case("x.flip(axis<0>)", x.flip(0))
case("x.roll(1, axis<1>)", x.roll(1, 1))
case("x.roll(-7, axis<1>)", x.roll(-7, 1))
case("x.roll(Tensor<int>(5))", x.roll(5))
case("x.tril()", x.tril())
case("x.triu()", x.triu())
case("cube.tril(diagonal<-1>)", cube.tril(-1))
case("cube.triu(diagonal<2>)", cube.triu(2))
case("cube.diagonal()", cube.diagonal())
case("cube.diagonal(diagonal<1>, axis<2, 0>)", cube.diagonal(1, 2, 0))
case("cube.diagonal(diagonal<-1>, axis<-2, -1>)", cube.diagonal(-1, -2, -1))
case("row.diag()", row.diag())
case("row.diag(diagonal<2>)", row.diag(2))
case("row.diag(diagonal<-1>)", row.diag(-1))
case("x.diag(diagonal<1>)", x.diag(1))
case("x.diag(diagonal<-2>)", x.diag(-2))
case("x.diag(diagonal<5>)", x.diag(5))
case("planes.unfold(axis<3>, length<3>, stride<2>)", planes.unfold(3, 3, 2))
case("x.unfold(axis<0>, length<2>)", x.unfold(0, 2, 1))
case("x.pad(padding<2, 1>)", F.pad(x, (2, 1)))
case("x.pad(padding<2, -1, 0, 1>, 2.5)", F.pad(x, (2, -1, 0, 1), value=2.5))
case("cube.pad(padding<2, 1, 0, 1>, reflect)", F.pad(cube, (2, 1, 0, 1), "reflect"))
case("cube.pad(padding<2, 1, 0, 1>, replicate)", F.pad(cube, (2, 1, 0, 1), "replicate"))
case("x.pad(padding<2, 1>, circular)", F.pad(x, (2, 1), "circular"))

case = Topic("slices")
case("cube.slice(at<-1>, all, range<1, -1>)", cube[-1, :, 1:-1])
case("x.slice(range<1>, range<3, 0, -2>)", x[1:, [3, 1]])
case("x.narrow(axis<1>, 1, length<2>)", x.narrow(1, 1, 2))
case("x.narrow(axis<1>, -3, length<2>)", x.narrow(1, -3, 2))
case("x.narrow(axis<1>, Tensor<int>(-2), length<2>)", x.narrow(1, -2, 2))
case("x.with_slice(axis<1>, 1, y.narrow(axis<1>, 2, length<2>))", x.slice_scatter(y[:, 2:], 1, 1, 3))
case("x.with_slice(axis<1>, -2, y.narrow(axis<1>, 0, length<2>))", x.slice_scatter(y[:, :2], 1, -2))
case("x.chunk(parts<2>)", x.chunk(2))
case("x.chunk(parts<3>, axis<1>)", x.chunk(3, 1))
case("x.split(sizes<1, 3>, axis<-1>)", x.split([1, 3], -1))
case("cat(axis<1>, x, whole, y)", torch.cat([x, whole, y], 1))
case("stack(axis<1>, x, y)", torch.stack([x, y], 1))
case("cat(axis<-1>, std::array{x, y, x})", torch.cat([x, y, x], -1))
case("stack(axis<-1>, std::array{x, y, x})", torch.stack([x, y, x], -1))
case("stack(axis<0>, std::array{x})", torch.stack([x]))
case("meshgrid(row, x.slice(all, at<1>), row)", torch.meshgrid(row, x[:, 1], row, indexing="ij"))

case = Topic("indexing")
case("x[positions - 1]", x[positions - 1])
case("x.gather(axis<1>, positions)", x.gather(1, positions))
case("x.scatter(axis<1>, distinct, updates)", x.scatter(1, distinct, updates))
case("x.scatter(axis<1>, positions, 2.5)", x.scatter(1, positions, 2.5))
case("x.scatter_add(axis<1>, positions, updates)", x.scatter_add(1, positions, updates))
case("counts.one_hot(classes<5>)", F.one_hot(counts.long(), 5).int())

# PyTorch gives a tied element a share of the gradient even if it is excluded, so `x` stands in for `ties` there.
case = Topic("scatter_reductions")
for ours, theirs in {"sum": "sum", "mean": "mean", "prod": "prod", "max": "amax", "min": "amin"}.items():
    floats = f"scatter_reduce(axis<1>, positions, updates, reduction::{ours}"
    case(f"ties.{floats})", ties.scatter_reduce(1, positions, updates, theirs))
    case(f"x.{floats}, exclude_self)", x.scatter_reduce(1, positions, updates, theirs, include_self=False))
    integers = f"scatter_reduce(axis<1>, positions, divisors, reduction::{ours}"
    case(f"whole.{integers})", whole.scatter_reduce(1, positions, divisors, theirs))
    case(f"whole.{integers}, exclude_self)", whole.scatter_reduce(1, positions, divisors, theirs, include_self=False))
