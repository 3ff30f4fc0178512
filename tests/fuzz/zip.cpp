// The zip reader, under both formats that use it.
#include "target.hpp"
#include "tinygrad/io/npz.hpp"
#include "tinygrad/io/torch.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fuzz;
  const std::string_view input = as_text(data, size);
  try_reader(input, [](const io::Bytes& file) { return io::read_npz(file, file_name); });
  try_reader(input, [](const io::Bytes& file) { return io::read_torch(file, file_name, copy_allowance); });
  return 0;
}
