// Operations that move, cut, join or index elements, against movement.py.
#include <array>
#include <tinygrad.hpp>

#include "golden/comparison.hpp"

using namespace tinygrad;
using namespace tests;

GOLDEN_TOPIC(shapes) {
  COMPARE(cube.reshape(shape<4, -1>));
  COMPARE(x.flatten());
  COMPARE(cube.flatten(axis<1>));
  COMPARE(cube.flatten(axis<0, 1>));
  COMPARE(x.unflatten(axis<-1>, shape<-1, 2>));
  COMPARE(planes.squeeze());
  COMPARE(x.unsqueeze(axis<-2>));
  COMPARE(cube.permute(axis<1, 2, 0>));
  COMPARE(cube.transpose());
  COMPARE(cube.transpose(axis<0, 2>));
  COMPARE(cube.rearrange(pattern<"a b (c d) -> (d a) b c">, given<"c", 2>));
  COMPARE(x.contiguous());
  COMPARE(planes.contiguous(channels_last));
  COMPARE(x.contiguous_backward());
}

GOLDEN_TOPIC(movements) {
  COMPARE(x.expand(shape<2, -1, 4>));
  COMPARE(x.repeat(shape<2, 1, 2>));
  COMPARE(x.repeat_interleave(repeats<2>, axis<0>));
  COMPARE(whole.repeat_interleave(repeats<3>));
  COMPARE(x.flip());
  COMPARE(x.flip(axis<0>));
  COMPARE(x.roll(1, axis<1>));
  COMPARE(x.roll(-7, axis<1>));
  COMPARE(x.roll(Tensor<int>(5)));
  COMPARE(x.tril());
  COMPARE(x.triu());
  COMPARE(cube.tril(diagonal<-1>));
  COMPARE(cube.triu(diagonal<2>));
  COMPARE(cube.diagonal());
  COMPARE(cube.diagonal(diagonal<1>, axis<2, 0>));
  COMPARE(cube.diagonal(diagonal<-1>, axis<-2, -1>));
  COMPARE(row.diag());
  COMPARE(row.diag(diagonal<2>));
  COMPARE(row.diag(diagonal<-1>));
  COMPARE(x.diag(diagonal<1>));
  COMPARE(x.diag(diagonal<-2>));
  COMPARE(x.diag(diagonal<5>));
  COMPARE(planes.unfold(axis<3>, length<3>, stride<2>));
  COMPARE(x.unfold(axis<0>, length<2>));
  COMPARE(x.pad(padding<2, 1>));
  COMPARE(x.pad(padding<2, -1, 0, 1>, 2.5));
  COMPARE(cube.pad(padding<2, 1, 0, 1>, reflect));
  COMPARE(cube.pad(padding<2, 1, 0, 1>, replicate));
  COMPARE(x.pad(padding<2, 1>, circular));
}

GOLDEN_TOPIC(slices) {
  COMPARE(cube.slice(at<-1>, all, range<1, -1>));
  COMPARE(x.slice(range<1>, range<3, 0, -2>));
  COMPARE(x.narrow(axis<1>, 1, length<2>));
  COMPARE(x.narrow(axis<1>, -3, length<2>));
  COMPARE(x.narrow(axis<1>, Tensor<int>(-2), length<2>));
  COMPARE(x.with_slice(axis<1>, 1, y.narrow(axis<1>, 2, length<2>)));
  COMPARE(x.with_slice(axis<1>, -2, y.narrow(axis<1>, 0, length<2>)));
  COMPARE(x.chunk(parts<2>));
  COMPARE(x.chunk(parts<3>, axis<1>));
  COMPARE(x.split(sizes<1, 3>, axis<-1>));
  COMPARE(cat(axis<1>, x, whole, y));
  COMPARE(stack(axis<1>, x, y));
  COMPARE(cat(axis<-1>, std::array{x, y, x}));
  COMPARE(stack(axis<-1>, std::array{x, y, x}));
  COMPARE(stack(axis<0>, std::array{x}));
  COMPARE(meshgrid(row, x.slice(all, at<1>), row));
}

GOLDEN_TOPIC(indexing) {
  COMPARE(x[positions - 1]);
  COMPARE(x.gather(axis<1>, positions));
  COMPARE(x.scatter(axis<1>, distinct, updates));
  COMPARE(x.scatter(axis<1>, positions, 2.5));
  COMPARE(x.scatter_add(axis<1>, positions, updates));
  COMPARE(counts.one_hot(classes<5>));
}

GOLDEN_TOPIC(scatter_reductions) {
  COMPARE(ties.scatter_reduce(axis<1>, positions, updates, reduction::sum));
  COMPARE(x.scatter_reduce(axis<1>, positions, updates, reduction::sum, exclude_self));
  COMPARE(ties.scatter_reduce(axis<1>, positions, updates, reduction::mean));
  COMPARE(x.scatter_reduce(axis<1>, positions, updates, reduction::mean, exclude_self));
  COMPARE(ties.scatter_reduce(axis<1>, positions, updates, reduction::prod));
  COMPARE(x.scatter_reduce(axis<1>, positions, updates, reduction::prod, exclude_self));
  COMPARE(ties.scatter_reduce(axis<1>, positions, updates, reduction::max));
  COMPARE(x.scatter_reduce(axis<1>, positions, updates, reduction::max, exclude_self));
  COMPARE(ties.scatter_reduce(axis<1>, positions, updates, reduction::min));
  COMPARE(x.scatter_reduce(axis<1>, positions, updates, reduction::min, exclude_self));
  COMPARE(whole.scatter_reduce(axis<1>, positions, divisors, reduction::sum));
  COMPARE(whole.scatter_reduce(axis<1>, positions, divisors, reduction::sum, exclude_self));
  COMPARE(whole.scatter_reduce(axis<1>, positions, divisors, reduction::mean));
  COMPARE(whole.scatter_reduce(axis<1>, positions, divisors, reduction::mean, exclude_self));
  COMPARE(whole.scatter_reduce(axis<1>, positions, divisors, reduction::prod));
  COMPARE(whole.scatter_reduce(axis<1>, positions, divisors, reduction::prod, exclude_self));
  COMPARE(whole.scatter_reduce(axis<1>, positions, divisors, reduction::max));
  COMPARE(whole.scatter_reduce(axis<1>, positions, divisors, reduction::max, exclude_self));
  COMPARE(whole.scatter_reduce(axis<1>, positions, divisors, reduction::min));
  COMPARE(whole.scatter_reduce(axis<1>, positions, divisors, reduction::min, exclude_self));
}
