// Host memory in and out: copies, `from_blob`, DLPack and text.
#include <doctest/doctest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <list>
#include <memory>
#include <span>
#include <sstream>
#include <string>
#include <tinygrad.hpp>
#include <tinygrad/dlpack.hpp>
#include <vector>

#include "support/sandbox.hpp"
#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

using Matrix = Tensor<float, 2, 3>;

/// Another library's tensor over the floats 0 to 6, which counts the calls of its deleter.
struct Foreign {
  Foreign() {
    managed.dl_tensor = {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, extents.data(), nullptr, 0};
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensor* self) { ++static_cast<Foreign*>(self->manager_ctx)->deletions; };
  }

  std::array<float, 7> values{0, 1, 2, 3, 4, 5, 6};
  std::array<std::int64_t, 2> extents{2, 3};
  DLManagedTensor managed{};
  int deletions = 0;
};

std::string printed(const AnyTensor& x) {
  std::ostringstream text;
  text << x;
  return text.str();
}

}  // namespace

TEST_CASE("from copies any range, and copy_to fills a span") {
  std::vector<float> values{0, 1, 2, 3, 4, 5};
  const Matrix x = Matrix::from(values);
  values.assign(6, 9);
  x.transpose().copy_to(values);
  CHECK(values == std::vector<float>{0, 3, 1, 4, 2, 5});
  check_same(Matrix::from(std::list<int>{0, 1, 2, 3, 4, 5}), x);
  CHECK(Tensor<bool, 2>::from(std::vector{true, false}).to_vector() == std::vector{true, false});
}

TEST_CASE("from_blob wraps const memory and spans without a copy, at any offset") {
  static constexpr std::array<float, 7> constants{0, 1, 2, 3, 4, 5, 6};
  const Matrix x = Matrix::from_blob(constants.data());
  const Matrix shifted = Matrix::from_blob(std::span(constants).subspan(1));
  CHECK(x.data().get() == constants.data());
  CHECK(shifted.data().get() == &constants[1]);
  check_values(x + shifted, {1, 3, 5, 7, 9, 11});
}

TEST_CASE("the owner of a blob lives for as long as something needs the memory") {
  auto memory = std::make_shared<std::vector<float>>(6, 1.F);
  const std::weak_ptr watched = memory;
  const Matrix doubled = Matrix::from_blob(memory->data(), memory) * 2;
  memory.reset();
  CHECK_FALSE(watched.expired());
  check_values(doubled, Values(6, 2));
  CHECK(watched.expired());
}

TEST_CASE("a blob is never written") {
  with_and_without_jit([](Mode mode) {
    std::vector<float> memory(6, 1);
    Matrix x = Matrix::from_blob(memory.data());
    const auto step = mode([&] { x += 1; });
    for (int calls = 1; calls <= 4; ++calls) {
      step();
      check_values(x, Values(6, 1 + calls));
    }
    CHECK(memory == std::vector<float>(6, 1));
  });
}

TEST_CASE("a change to a blob does not reach what was realized from it") {
  std::vector<float> memory(6, 1);
  const Matrix x = Matrix::from_blob(memory.data());
  const Matrix loaded;
  nn::load_state_dict(loaded, {{"", x}});
  const Matrix assigned_in_replay;
  jit([&] { assigned_in_replay.assign(x); })();
  const std::vector<AnyTensor> results{x * 1,
                                       x.reshape(shape<6>),
                                       x.reshape(shape<6>).reshape(shape<2, 3>),
                                       x.slice(all),
                                       x.detach(),
                                       x.clone(),
                                       x.contiguous(),
                                       x.cast(dtype<float>),
                                       x.dropout(),
                                       full<2, 3>(x),
                                       AnyTensor(x).cast(dtype<float>),
                                       Matrix().assign(x),
                                       nn::clone(x),
                                       loaded,
                                       assigned_in_replay,
                                       jit([](const Matrix& same) { return same; })(x),
                                       jit([](const Matrix& same) { return same.flatten(); })(x)};
  realize(results);
  memory.assign(6, 2);
  for (std::size_t i = 0; i < results.size(); ++i) {
    CAPTURE(i);
    check_values(results[i], Values(6, 1));
  }
}

TEST_CASE("nothing made from a blob is cached") {
  with_and_without_jit([](Mode mode) {
    std::vector<float> memory(6);
    const Matrix x = Matrix::from_blob(memory.data());
    const Tensor<float, 2, 2> gram;
    const auto step = mode([&] { gram.assign(x.matmul(x.transpose())); });
    for (const float value : {1.F, 2.F, 3.F, 4.F}) {
      memory.assign(6, value);
      step();
      check_values(gram, Values(4, 3 * value * value));
    }
  });
}

TEST_CASE("to_dlpack shares a value that later assignments leave alone") {
  with_and_without_jit([](Mode mode) {
    DLManagedTensor* managed = nullptr;
    const std::int64_t memory_before = counters().memory_used;
    {
      Matrix x{{0, 1, 2}, {3, 4, 5}};
      managed = to_dlpack(x);
      CHECK((managed->dl_tensor.data == x.data().get()) == tests::runs_on_cpu());  // A GPU's is copied.
      mode([&] { x += 1; })();
      check_values(x, {1, 2, 3, 4, 5, 6});
    }
    const DLTensor& tensor = managed->dl_tensor;
    CHECK(tensor.device.device_type == kDLCPU);
    CHECK(std::vector(tensor.shape, tensor.shape + tensor.ndim) == std::vector<std::int64_t>{2, 3});
    CHECK(std::vector(tensor.strides, tensor.strides + tensor.ndim) == std::vector<std::int64_t>{3, 1});
    const auto* first = static_cast<const float*>(tensor.data);
    CHECK(Values(first, first + 6) == Values{0, 1, 2, 3, 4, 5});
    managed->deleter(managed);
    CHECK(counters().memory_used == memory_before);
  });
}

TEST_CASE("a receiver that writes all the same changes no clone, and no file") {
  const auto overwrite = [](const AnyTensor& x) {
    DLManagedTensor* managed = to_dlpack(x);
    *static_cast<float*>(managed->dl_tensor.data) = -1;
    managed->deleter(managed);
  };
  const Matrix x{{0, 1, 2}, {3, 4, 5}};
  overwrite(x.clone());
  check_values(x, {0, 1, 2, 3, 4, 5});
  for (const bool is_realized : {false, true}) {
    const Matrix original = (x + 0).realize();
    const Matrix earlier = original.clone();
    if (is_realized) earlier.realize();
    overwrite(original);
    check_values(earlier, {0, 1, 2, 3, 4, 5});
  }

  const TemporaryFolder folder;
  nn::safe_save({{"x", x}}, folder / "x.safetensors");
  const AnyTensor mapped = nn::safe_load(folder / "x.safetensors").at("x");
  overwrite(mapped);
  check_values(nn::safe_load(folder / "x.safetensors").at("x"), {0, 1, 2, 3, 4, 5});
}

#ifdef DLPACK_MAJOR_VERSION
TEST_CASE("the struct of DLPack 1 says read-only, and its version is checked") {
  DLManagedTensorVersioned* managed = to_dlpack_versioned(arange<3>());
  CHECK(managed->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  check_values(from_dlpack<int, 3>(managed), {0, 1, 2});
  managed = to_dlpack_versioned(arange<3>());
  managed->version.major = 2;
  check_error([&] { from_dlpack(managed); }, {"from_dlpack", "version 2"});
}
#endif

TEST_CASE("each kind of element, and each layout, goes through DLPack and back") {
  const auto check_round_trip = [](const AnyTensor& x, int code, int bits) {
    DLManagedTensor* managed = to_dlpack(x);
    CHECK(managed->dl_tensor.dtype.code == code);
    CHECK(managed->dl_tensor.dtype.bits == bits);
    check_same(from_dlpack(managed), x);
  };
  check_round_trip(Tensor<bool, 2>{true, false}, 6, 8);
  check_round_trip(Tensor<std::int8_t, 2>{-1, 2}, kDLInt, 8);
  check_round_trip(Tensor<std::uint64_t, 2>{1, 2}, kDLUInt, 64);
  check_round_trip(Tensor<half, 2>{1, 2}, kDLFloat, 16);
  check_round_trip(Tensor<bfloat16, 2>{1, 2}, kDLBfloat, 16);
  check_round_trip(Tensor<double>(0.1), kDLFloat, 64);
  check_round_trip(zeros<0, 2>(), kDLFloat, 32);
  check_round_trip(arange<12>().reshape(shape<1, 3, 2, 2>).contiguous(channels_last), kDLInt, 32);
}

TEST_CASE_FIXTURE(Foreign, "from_dlpack wraps row-major memory, and releases it when nothing needs it") {
  managed.dl_tensor.byte_offset = sizeof(float);
  Matrix x = from_dlpack<float, 2, 3>(&managed);
  CHECK(x.data().get() == &values[1]);
  x = x * 2;
  CHECK(deletions == 0);
  check_values(x, {2, 4, 6, 8, 10, 12});
  CHECK(deletions == 1);
}

TEST_CASE_FIXTURE(Foreign, "from_dlpack copies other layouts") {
  std::array<std::int64_t, 2> strides{1, 2};
  managed.dl_tensor.strides = strides.data();
  const AnyTensor transposed = from_dlpack(&managed);
  CHECK(deletions == 1);
  check_values(transposed, {0, 2, 4, 1, 3, 5});

  strides = {0, -1};
  managed.dl_tensor.byte_offset = 6 * sizeof(float);
  check_values(from_dlpack(&managed), {6, 5, 4, 6, 5, 4});

  strides = {3, 1};
  managed.dl_tensor.byte_offset = 1;
  managed.deleter = nullptr;
  std::memmove(reinterpret_cast<std::byte*>(values.data()) + 1, values.data(), 6 * sizeof(float));
  const Matrix aligned = from_dlpack<float, 2, 3>(&managed);
  CHECK(reinterpret_cast<std::uintptr_t>(aligned.data().get()) % alignof(float) == 0);
  check_values(aligned, {0, 1, 2, 3, 4, 5});
}

TEST_CASE("from_dlpack refuses what does not fit, and still calls the deleter") {
  const auto check_refusal = [](void (*spoil)(DLTensor&), std::initializer_list<std::string> parts) {
    Foreign foreign;
    spoil(foreign.managed.dl_tensor);
    check_error([&] { from_dlpack<float, 2, 3>(&foreign.managed); }, parts);
    CHECK(foreign.deletions == 1);
  };
  check_refusal([](DLTensor& x) { x.shape[0] = 1; }, {"DLPack", "(1, 3)", "(2, 3)"});
  check_refusal([](DLTensor& x) { x.dtype.code = kDLInt; }, {"DLPack", "int32", "float32"});
  check_refusal([](DLTensor& x) { x.dtype.code = kDLComplex; }, {"from_dlpack", "type code 5"});
  check_refusal([](DLTensor& x) { x.dtype.lanes = 4; }, {"from_dlpack", "4 lanes"});
  check_refusal([](DLTensor& x) { x.device.device_type = kDLCUDA; }, {"from_dlpack", "host memory"});
  check_refusal([](DLTensor& x) { x.shape[1] = -3; }, {"from_dlpack", "extent -3"});
  check_refusal([](DLTensor& x) { x.ndim = 100; }, {"from_dlpack", "axes, got 100"});
  check_refusal([](DLTensor& x) { x.data = nullptr; }, {"from_dlpack", "null"});
  check_error([] { from_dlpack(nullptr); }, {"from_dlpack", "null"});
}

TEST_CASE("tensors print as in NumPy 2.4") {
  CHECK(printed(Tensor<float>(0.1)) == "0.1");
  CHECK(printed(Tensor<double>(1e20)) == "1e+20");
  CHECK(printed(zeros<2, 0>()) == "[]");
  CHECK(printed(Tensor<bool, 2>{true, false}) == "[ True False]");
  CHECK(printed(Tensor<half, 2>{0.1F, 12.5F}) == "[ 0.1 12.5]");
  CHECK(printed(Tensor<float, 2>{1e-5F, -1.5F}) == "[ 1.0e-05 -1.5e+00]");
  CHECK(printed(Matrix{{1, -2.5, inf}, {not_a_number, 0.125, 10}}) ==
        "[[ 1.    -2.5      inf]\n"
        " [   nan  0.125 10.   ]]");
  CHECK(printed(arange<4>(-1).reshape(shape<2, 1, 2>)) ==
        "[[[-1  0]]\n"
        "\n"
        " [[ 1  2]]]");
  CHECK(printed(arange<26>()) ==
        "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n"
        " 24 25]");
  CHECK(printed(arange<1001>().reshape(shape<7, 143>)) ==
        "[[   0    1    2 ...  140  141  142]\n"
        " [ 143  144  145 ...  283  284  285]\n"
        " [ 286  287  288 ...  426  427  428]\n"
        " ...\n"
        " [ 572  573  574 ...  712  713  714]\n"
        " [ 715  716  717 ...  855  856  857]\n"
        " [ 858  859  860 ...  998  999 1000]]");
}
