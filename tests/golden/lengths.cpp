// Bounded axes and attention over them, against lengths.py.
#include <tinygrad.hpp>

#include "golden/comparison.hpp"

using namespace tinygrad;
using namespace tests;

GOLDEN_TOPIC(bounded_axes) {
  COMPARE(x.first(axis<1>, 3).softmax().padded(2));
  COMPARE(ties.nonzero().padded(-1));
  COMPARE(ties.first(axis<1>, 3).nonzero().padded());
  COMPARE(cube.masked_select(flags).padded());
  COMPARE(row.first(axis<0>, 3).masked_select(flags.first(axis<1>, 3)).padded());
  COMPARE(x.first(axis<0>, 2).var(axis<0>));
  COMPARE(x.first(axis<1>, 3).extent(axis<1>));
  COMPARE(x.first(axis<1>, 3).positions(axis<1>));
  COMPARE(Tensor<float, upto<3>, 2>::from({1, 2, 3, 4}, {2}).mean());
}

GOLDEN_TOPIC(attention_options) {
  const Tensor queries = image.slice(range<0, 1>, all, range<0, 2>);
  COMPARE(x.scaled_dot_product_attention(y, ties, score_scale(0.3)));
  COMPARE(queries.scaled_dot_product_attention(planes, planes, causal_lower_right));
  COMPARE(nn::KeyValueCache<1, 2, 8, 6>().update(1, planes.detach(), -planes.detach()));
  COMPARE(gradient(x.scaled_dot_product_attention(y, ties, causal).sin().sum(), x, y, ties));
}
