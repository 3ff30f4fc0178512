// Making and assigning tensors, the 16-bit floats, and the ways to ask for a gradient, against tensors.py.
#include <cstdint>
#include <tinygrad.hpp>

#include "golden/comparison.hpp"

using namespace tinygrad;
using namespace tests;

GOLDEN_TOPIC(creation) {
  COMPARE(zeros<3, 4>());
  COMPARE(empty<3, 4>());
  COMPARE(ones<3, 4>(dtype<int>));
  COMPARE(full<3, 4>(-2.5));
  COMPARE(eye<3, 4>());
  COMPARE(eye<4>());
  COMPARE(arange<4>());
  COMPARE(arange<4>(5, -3));
  COMPARE(arange<4>(0.5, 0.25, dtype<float>));
  COMPARE(linspace<7>(2, -1.5));
  COMPARE(linspace<7>(-5, 6, dtype<int>));
  COMPARE(zeros_like(whole));
  COMPARE(empty_like(x));
  COMPARE(ones_like(x));
  COMPARE(full_like(whole, 2.5, dtype<float>));
  COMPARE(Tensor<int, 3, 4>::from(whole.to_vector()));
}

GOLDEN_TOPIC(assignment) {
  COMPARE(x.clone());
  COMPARE(x.clone().assign(row));
  COMPARE(x.clone() += y);
  COMPARE(x.clone() -= y);
  COMPARE(x.clone() *= y);
  COMPARE(x.clone() /= y);
}

GOLDEN_TOPIC(narrow_floats) {
  const Tensor wide = image.slice(at<0>, at<0>);
  const Tensor halves = wide.cast(dtype<half>);
  const Tensor bfloats = wide.cast(dtype<bfloat16>);
  const Tensor near_ties = arange<12>(1, 0x1p-11, dtype<float>).reshape(shape<3, 4>);
  COMPARE(halves);
  COMPARE(halves * 0.1);
  COMPARE(halves.sum(axis<1>));
  COMPARE(halves.var(axis<0>));
  COMPARE(halves.cumsum(axis<1>));
  COMPARE(halves.softmax());
  COMPARE(halves.matmul(halves.transpose()));
  COMPARE(halves.gelu());
  COMPARE(halves.layernorm());
  COMPARE(bfloats);
  COMPARE(bfloats * 0.1);
  COMPARE(bfloats.sum(axis<1>));
  COMPARE(bfloats.var(axis<0>));
  COMPARE(bfloats.cumsum(axis<1>));
  COMPARE(bfloats.softmax());
  COMPARE(bfloats.matmul(bfloats.transpose()));
  COMPARE(bfloats.gelu());
  COMPARE(bfloats.layernorm());
  COMPARE(near_ties.cast(dtype<half>).bitcast(dtype<std::int16_t>));
  COMPARE((near_ties * 8 - 7).cast(dtype<bfloat16>).bitcast(dtype<std::int16_t>));
}

GOLDEN_TOPIC(doubles) {
  const Tensor doubles = x.cast(dtype<double>);
  COMPARE(doubles.selu());
  COMPARE(doubles.gelu());
  COMPARE(doubles.gelu_erf());
  COMPARE(doubles.abs().log2());
  COMPARE(doubles * 0.1);
  COMPARE(doubles.layernorm());
}

GOLDEN_TOPIC(gradients) {
  const auto tripled = [](const Tensor<float, 3, 4>& dy) { return dy * 3; };
  const Tensor leaf = x.detach().requires_grad();
  (leaf * y.detach()).sum().backward();
  COMPARE(x * x.detach());
  COMPARE(gradient((x * y).sin().sum(), x, y));
  COMPARE(custom_gradient(x.sign(), tripled, x));
  COMPARE(((leaf * leaf).sum().backward(), leaf.grad().clone()));
  COMPARE((leaf.zero_grad(), leaf.grad().clone()));
  COMPARE(x * y.clone().requires_grad());
}
