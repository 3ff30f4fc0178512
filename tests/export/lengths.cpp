// Exported steps with bounded axes take and give their lengths, and touch no memory beyond the real elements.
#include <doctest/doctest.h>

#include <string>
#include <tuple>

#include "compiled.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

/// Calls the export with buffers of exactly the real size, so that the sanitizer sees any access beyond them.
constexpr const char* caller_with_lengths = R"(
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static _Alignas(64) char state[MODEL_STATE_BYTES], workspace[MODEL_WORKSPACE_BYTES];

static float* counting(int count) {
  float* values = malloc(sizeof(float) * (size_t)(count > 0 ? count : 0));
  for (int i = 0; i < count; ++i) values[i] = (float)(i + 1);
  return values;
}

static void call(int rows, int columns, int weights, int32_t kept) {
  float *x = counting(rows * columns), *w = counting(weights), *y = counting(rows * kept), calls = 0;
  int64_t y_rows = -1, y_columns = -1;
  const int error = model_run(state, workspace, x, rows, columns, w, weights, &kept, y, &y_rows, &y_columns, &calls);
  if (error) {
    printf("error %d\n", error);
  } else {
    printf("call %g: %dx%d", calls, (int)y_rows, (int)y_columns);
    for (int i = 0; i < rows * kept; ++i) printf(" %g", y[i]);
    printf("\n");
  }
  free(x), free(w), free(y);
}

int main(void) {
  if (model_load(state, NULL) != 0) return 1;
  call(2, 3, 3, 2);
  call(0, 3, 3, 3);
  call(5, 3, 3, 2);  /* beyond the bound */
  call(-1, 3, 3, 2);
  call(2, 3, 2, 2);  /* lengths that differ */
  call(2, 3, 3, 4);  /* a computed length beyond the real one */
  call(2, 3, 3, -1);
  call(4, 19, 19, 1);
  const char* tensor;
  return puts(model_error(11, &tensor)) < 0;
}
)";

}  // namespace

TEST_CASE("lengths are arguments and results, and one that does not fit is an error that changes nothing") {
  using Matrix = Tensor<float, upto<4>, upto<19>>;
  using Row = Tensor<float, upto<19>>;
  const TemporaryFolder folder;
  const Tensor<float> calls = 0;
  const auto step = [&](const Matrix& x, const Row& w, const Tensor<int>& kept) {
    const Tensor count = kept + (w < 0).sum();  // So that a kernel computes the length.
    return std::tuple{(x * w - w.mean()).first(axis<1>, count), calls.assign(calls + 1)};
  };
  write_file(folder / "caller.c", caller_with_lengths);
  const std::string build_and_run =
      "cd " + folder.path() + " && gcc -march=native" + strict + sanitized + "caller.c model.c -lm && ./a.out";
  for (const char* target : {"native", "portable"}) {
    export_c(step, {.path = folder / "model", .target = target, .weights = Weights::embedded}, Matrix(), Row(), 0);
    CHECK(output_of(build_and_run) ==
          "call 1: 2x2 -1 2 2 8\n"
          "call 2: 0x3\n"
          "error 11\nerror 11\nerror 11\nerror 11\nerror 11\n"
          "call 3: 4x1 -9 10 29 48\n"
          "a length is out of range, or differs from one that it meets\n");
  }
  check_error([&] { export_c(step, {.path = folder / "model", .main = true}, Matrix(), Row(), 0); },
              {"main", "bounded"});
}

TEST_CASE("the state of an export has no bounded axes") {
  const TemporaryFolder folder;
  const Tensor captured = ones<4>().first(axis<0>, 2);
  check_error([&] { export_c([&] { return captured.sum(); }, folder / "model"); }, {"export_c", "bounded"});
}
