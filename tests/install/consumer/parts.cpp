// Copies of the library in one program must act as one. This file is also a second translation unit with the header.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "part.hpp"

namespace {

void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "It is false that %s.\n", claim);
  std::exit(1);
}

template <class Action>
bool throws_error(Action action) {
  try {
    action();
  } catch (const tinygrad::Error&) {
    return true;
  }
  return false;
}

void check_between(const Part& one, const Part& other) {
  const Triple x = one.make_leaf({1, 2, 3});
  one.backward(other.square(x));
  require(other.gradient(x) == std::vector<float>{2, 4, 6}, "gradients flow between them");

  const tinygrad::Counters counted = one.counters();
  require(counted.kernels > 0 && counted.kernels == other.counters().kernels, "they share one engine");

  other.seed(7);
  const std::vector<float> drawn = other.values(other.draw());
  one.seed(7);
  require(one.values(other.draw()) == drawn, "they share the random numbers");

  require(throws_error([&] { other.make_leaf({1, 2}); }), "the program catches their errors");

  const Triple untracked = [&] {
    const tinygrad::NoGrad no_grad;
    return other.square(x);
  }();
  require(throws_error([&] { one.backward(untracked); }), "they see the program's guards");
}

}  // namespace

int main() {
  require(parts().size() == 3, "the program and both libraries are loaded");
  for (const Part& one : parts()) {
    for (const Part& other : parts()) {
      require(&one == &other || one.counters != other.counters, "each has its own code");
      check_between(one, other);
    }
  }
}
