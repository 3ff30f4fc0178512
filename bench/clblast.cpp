// A product of 1024x1024 matrices on the device CL, in turns with CLBlast's SGEMM as it comes, without tuning.
#include <tinygrad/runtime/opencl/platforms.hpp>
// After the bindings, which choose the version of OpenCL.
#include <clblast.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <limits>
#include <stdexcept>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "support/measure.hpp"

using namespace tinygrad;

namespace {

constexpr std::size_t side = 1024;
constexpr std::size_t bytes = side * side * sizeof(float);
using Matrix = Tensor<float, side, side>;

void check(int status) {
  if (status != 0) throw std::runtime_error("CLBlast's side failed with status " + std::to_string(status));
}

class Sgemm {
 public:
  Sgemm(const cl::Device& device, const Matrix& a, const Matrix& b)
      : context_(device), queue_(context_, device), a_(copy_of(a)), b_(copy_of(b)), c_(copy_of(zeros<side, side>())) {}

  void run() {
    constexpr auto plain = clblast::Transpose::kNo;
    check(static_cast<int>(clblast::Gemm(clblast::Layout::kRowMajor, plain, plain, side, side, side, 1.0F, a_(), 0,
                                         side, b_(), 0, side, 0.0F, c_(), 0, side, &queue_())));
    check(queue_.finish());
  }

  [[nodiscard]] Matrix result() const {
    std::vector<float> values(side * side);
    check(queue_.enqueueReadBuffer(c_, CL_TRUE, 0, bytes, values.data()));
    return Matrix::from(values);
  }

 private:
  [[nodiscard]] cl::Buffer copy_of(const Matrix& matrix) const {
    return {context_, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes, matrix.to_vector().data()};
  }

  cl::Context context_;
  cl::CommandQueue queue_;
  cl::Buffer a_;
  cl::Buffer b_;
  cl::Buffer c_;
};

void compare() {
  const Device device = Device::get("CL");
  Device::set_default(device);
  const Matrix a = randn<side, side>().realize();
  const Matrix b = randn<side, side>().realize();
  const auto product = jit([&] { return a.matmul(b); });
  const cl::Device same_device = detail::opencl::all_devices().at(0);
  Sgemm sgemm(same_device, a, b);

  sgemm.run();
  if (!product().allclose(sgemm.result(), 1e-3, 1e-3)) throw std::runtime_error("the two products differ");

  double ours = std::numeric_limits<double>::infinity();
  double theirs = ours;
  const bench::Step our_step = [&] {
    product();
    device.synchronize();
  };
  for (int turn = 0; turn < 10; ++turn) {
    ours = std::min(ours, bench::seconds_of(our_step));
    theirs = std::min(theirs, bench::seconds_of([&] { sgemm.run(); }));
  }
  constexpr double gigaflops = 2e-9 * side * side * side;
  std::printf("%s\ntinygrad.hpp: %.1f GFLOP/s\nCLBlast: %.1f GFLOP/s\nspeed-up: %.2fx\n",
              same_device.getInfo<CL_DEVICE_NAME>().c_str(), gigaflops / ours, gigaflops / theirs, theirs / ours);
}

}  // namespace

int main() {
  try {
    compare();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
