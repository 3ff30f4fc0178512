// The checkpoints from before PyTorch 1.6: the sequence of pickles, and the tar archive. Neither has a checksum.
#include "target.hpp"
#include "tinygrad/io/torch.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fuzz;
  try_reader(as_text(data, size),
             [](const io::Bytes& file) { return io::read_torch(file, file_name, copy_allowance); });
  return 0;
}
