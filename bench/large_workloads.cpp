// Single operations at sizes that fill a GPU, as in peer_torch.py. A step repeats one, so that waiting does not count.
#include <cstdint>
#include <tinygrad.hpp>

#include "support/workload.hpp"

using namespace tinygrad;

namespace bench {
namespace {

Step repeated(int times, const Step& step) {
  return [times, step] {
    for (int i = 0; i < times; ++i) step();
  };
}

template <class T, std::int64_t Side>
Workload product() {
  constexpr int repeats = Side < 8192 ? 8 : 2;
  const auto square = [] { return Tensor(randn<Side, Side>().cast(dtype<T>)).realize(); };
  const Step step = infer([a = square(), b = square()] { return a.matmul(b); });
  return {repeated(repeats, step), 2.0 * Side * Side * Side * repeats};
}

/// 512 MiB, ten times the cache of an H100.
constexpr std::int64_t rows = 32768;
constexpr std::int64_t columns = 4096;

auto matrix() { return randn<rows, columns>().realize(); }

/// `passes` counts the matrices that `forward` reads or writes.
Workload streaming(int passes, auto forward) {
  constexpr int repeats = 10;
  return {repeated(repeats, infer(forward)), 0, double{sizeof(float)} * rows * columns * passes * repeats};
}

}  // namespace

Workloads large_workloads() {
  return {
      {"matmul_4096", product<float, 4096>},
      {"matmul_4096_half", product<half, 4096>},
      {"matmul_4096_bfloat16", product<bfloat16, 4096>},
      {"matmul_8192", product<float, 8192>},
      {"matmul_8192_half", product<half, 8192>},
      {"matmul_8192_bfloat16", product<bfloat16, 8192>},
      // `clone` would share the buffer, and move nothing.
      {"stream_copy", [] { return streaming(2, [x = matrix()] { return -x; }); }},
      {"stream_multiply_add",
       [] { return streaming(4, [a = matrix(), b = matrix(), c = matrix()] { return a * b + c; }); }},
      {"stream_row_sum", [] { return streaming(1, [x = matrix()] { return x.sum(axis<1>); }); }},
      {"stream_column_sum", [] { return streaming(1, [x = matrix()] { return x.sum(axis<0>); }); }},
      {"stream_sum", [] { return streaming(1, [x = matrix()] { return x.sum(); }); }},
      {"stream_softmax", [] { return streaming(2, [x = matrix()] { return x.softmax(); }); }},
      {"stream_layernorm", [] { return streaming(2, [x = matrix()] { return x.layernorm(); }); }},
      // `contiguous` would be free to keep the order that `x` has in memory.
      {"stream_transpose", [] { return streaming(2, [x = matrix()] { return x.transpose().flatten(); }); }},
  };
}

}  // namespace bench
