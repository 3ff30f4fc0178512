// The safetensors reader, and through it the JSON reader.
#include "tinygrad/io/safetensors.hpp"

#include "../io/builders.hpp"
#include "target.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fuzz;
  const auto read = [](const io::Bytes& file) { return io::read_safetensors(file, file_name); };
  const std::string_view input = as_text(data, size);
  try_reader(input, read);

  // Again with the header's length put right, so that mutations which insert or erase get past it.
  const std::size_t last_brace = input.rfind('}');
  if (last_brace == std::string_view::npos || last_brace < 8) return 0;
  const std::size_t header_end = std::min(input.find_first_not_of(' ', last_brace + 1), size);
  try_reader(io_test::little_endian(header_end - 8, 8).append(input.substr(8)), read);
  return 0;
}
