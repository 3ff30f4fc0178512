#include "tinygrad/io/float8.hpp"

#include <cmath>

#include "support.hpp"

namespace io_test {
namespace {

TEST_CASE("float8: every code of every type has PyTorch's value") {
  const auto widened = [](const Array& array) {
    REQUIRE(array.dtype == DType::bf16);
    Floats values;
    for (const tinygrad::bfloat16 element : elements_of<tinygrad::bfloat16>(array)) values.push_back(element);
    return values;
  };
  const auto from_torch = io::read_torch(fixture("float8.pt")).arrays;
  const std::string path = fixture("float8.safetensors");
  const auto deferred = io::read_safetensors(io::Source::open(path), path, 0).arrays;
  for (const Array& array : deferred) array.deferred->finish();

  for (const auto& arrays :
       {from_torch, io::read_safetensors(path).arrays, io::map_safetensors(path).arrays, deferred}) {
    for (const char* kind : {"e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"}) {
      const Floats got = widened(named(arrays, text_of("float8_", kind)));
      const Floats wanted = elements_of<float>(named(arrays, text_of("float8_", kind, ".wide")));
      REQUIRE(got.size() == 256);
      for (u64 code = 0; code < 256; ++code) {
        const bool is_same = got[code] == wanted[code] && std::signbit(got[code]) == std::signbit(wanted[code]);
        CHECK_MESSAGE((std::isnan(wanted[code]) ? std::isnan(got[code]) : is_same), std::string(kind), " code ", code);
      }
    }
  }
  CHECK(widened(named(from_torch, "transposed")) == Floats{0, 3, 1, 4, 2, 5});
}

}  // namespace
}  // namespace io_test
