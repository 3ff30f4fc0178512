// Reductions, sorts and scans, and the operations that move or index elements.
#include "cases.hpp"

namespace bench {
namespace {

using namespace tinygrad;

template <Size size>
void add_at(Cases& cases) {
  const Tensor x = leaf(randn<size.rows, size.columns>());
  const Tensor y = leaf(randn<size.rows, size.columns>());
  const Tensor row = leaf(randn<size.columns>());
  const Tensor weights = rand<size.rows, size.columns>().realize();
  const Tensor flags = (rand<size.rows, size.columns>() < 0.5).realize();
  const Tensor evens = (arange<size.rows * size.columns>() % 2 == 0).reshape(shape<size.rows, size.columns>).realize();
  const Tensor labels = randint<size.rows>(0, size.columns).realize();
  const Tensor picks = randint<size.rows>(0, size.rows).realize();
  const Tensor places = randint<size.rows, size.columns>(0, size.columns).realize();

  TIME((x), x.sum());
  TIME((x), x.sum(axis<0>));
  TIME((x), x.sum(axis<1>));
  TIME((x), x.mean());
  TIME((x), x.mean(axis<0>));
  TIME((x), x.mean(axis<1>));
  TIME((x), x.max());
  TIME((x), x.max(axis<0>));
  TIME((x), x.max(axis<1>));
  TIME((x), x.min(axis<1>));
  TIME((x), x.argmax());
  TIME((x), x.argmax(axis<0>));
  TIME((x), x.argmax(axis<1>));
  TIME((x), x.argmin(axis<1>));
  TIME((x), x.var());
  TIME((x), x.var(axis<0>));
  TIME((x), x.var(axis<1>));
  TIME((x), x.prod(axis<1>));
  TIME((flags), flags.any(axis<1>));
  TIME((flags), flags.all(axis<1>));
  TIME((x), x.logsumexp(axis<1>));
  TIME((x), x.std(axis<1>));
  TIME((x), x.var_mean(axis<1>));
  TIME((x), x.std_mean(axis<1>));
  TIME((x), x.norm());
  TIME((x), x.softmax());
  TIME((x), x.softmax(axis<0>));
  TIME((x), x.log_softmax());
  TIME((x), x.softmin());
  TIME((x), x.layernorm());
  TIME((x), x.normalize());
  TIME((x), x.sort());
  TIME((x), x.argsort());
  TIME((x), x.topk(top<5>));
  TIME((x), x.cumsum(axis<0>));
  TIME((x), x.cumsum(axis<1>));
  TIME((x), x.cumprod(axis<1>));
  TIME((x), x.logcumsumexp(axis<1>));
  TIME((x), x.cummax(axis<1>));
  TIME((x), x.cummin(axis<1>));
  TIME((weights), weights.multinomial());
  TIME((x, labels), x.cross_entropy(labels));
  TIME((x, labels), x.sparse_categorical_crossentropy(labels));
  TIME((x, labels), x.nll_loss(labels));
  TIME((x), x.flatten());
  TIME((x), x.transpose().flatten());
  TIME((row), row.expand(shape<size.rows, -1>));
  TIME((x), x.repeat(shape<1, 2>));
  TIME((x), x.repeat_interleave(repeats<2>, axis<1>));
  TIME((x), x.flip());
  TIME((x), x.roll(3, axis<1>));
  TIME((x), x.pad(padding<2, 1, 2, 1>));
  TIME((x), x.pad(padding<2, 1>, reflect));
  TIME((x), x.unfold(axis<1>, length<4>, stride<2>));
  TIME((x), x.tril());
  TIME((x), x.triu());
  TIME((x), x.diagonal());
  TIME((row), row.diag());
  TIME((x), x.slice(all, range<1, -1, 2>));
  TIME((x), x.narrow(axis<1>, 3, length<size.columns / 2>));
  TIME((x, row), x.with_slice(axis<0>, 3, row.unsqueeze(axis<0>)));
  TIME((x), x.chunk(parts<2>, axis<1>));
  TIME((x, y), cat(axis<1>, x, y));
  TIME((x, y), stack(axis<-1>, x, y));
  TIME((x, picks), x[picks]);
  TIME((x, places), x.gather(axis<1>, places));
  TIME((x, places, y), x.scatter(axis<1>, places, y));
  TIME((x, places, y), x.scatter_add(axis<1>, places, y));
  TIME((x, places, y), x.scatter_reduce(axis<1>, places, y, reduction::max));
  TIME((labels), labels.one_hot(classes<size.columns>));
  TIME((evens), evens.nonzero());
  TIME((x, evens), x.masked_select(evens));
}

}  // namespace

void add_along_axes(Cases& cases) {
  add_at<small>(cases);
  add_at<odd>(cases);
  add_at<large>(cases);
}

}  // namespace bench
