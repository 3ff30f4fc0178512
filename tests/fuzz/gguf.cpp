// The GGUF reader, its metadata, and the decoding of each format.
#include <string>
#include <vector>

#include "target.hpp"
#include "tinygrad/quant/gguf_reader.hpp"

namespace {

/// A value is of one kind at most, so all but one of these are errors.
template <class... Kinds>
void read_as_each(const tinygrad::nn::GgufMetadata& metadata, const std::string& key) {
  const auto read = [&]<class Kind>() {
    try {
      (void)metadata.get<Kind>(key);
    } catch (const tinygrad::Error& error) {
      fuzz::require(std::string_view(error.what()).starts_with(fuzz::file_name), "an error names the file");
    }
  };
  (read.template operator()<Kinds>(), ...);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fuzz;
  try_reader(as_text(data, size), [](const io::Bytes& file) {
    const auto [metadata, arrays] = tinygrad::detail::gguf::Reader::read(file, file_name);
    for (const std::string& key : metadata.keys()) {
      read_as_each<bool, int, double, std::string, std::vector<std::string>, std::vector<std::vector<float>>>(metadata,
                                                                                                              key);
    }
    for (const io::Array& array : arrays) array.deferred->finish();
    return io::Contents{arrays, {}};
  });
  return 0;
}
