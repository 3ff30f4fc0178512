// The npy reader.
#include "tinygrad/io/npy.hpp"

#include "target.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fuzz;
  try_reader(as_text(data, size), [](const io::Bytes& file) {
    return io::Contents{{io::read_npy(file, file_name)}, {}};
  });
  return 0;
}
