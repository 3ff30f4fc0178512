// Prints the library's version and a gradient.
#include <iostream>
#include <tinygrad.hpp>

int main() {
  const tinygrad::Tensor x = tinygrad::Tensor<float, 3>{1, 2, 3}.requires_grad();
  (x * x).sum().backward();
  std::cout << TINYGRAD_VERSION_MAJOR << '.' << TINYGRAD_VERSION_MINOR << '.' << TINYGRAD_VERSION_PATCH << ' '
            << x.grad() << '\n';
}
