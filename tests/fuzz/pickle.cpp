// The pickle and checkpoint readers. The input is data.pkl alone: it is put into a sound archive, so that no
// mutation stops at a checksum.
#include <string>
#include <vector>

#include "../io/builders.hpp"
#include "target.hpp"
#include "tinygrad/io/torch.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fuzz;
  constexpr int storages = 32;  // enough, and large enough, for every seed
  std::vector<io_test::Member> members{{"a/data.pkl", std::string(as_text(data, size))}};
  for (int key = 0; key < storages; ++key) members.push_back({"a/data/" + std::to_string(key), std::string(48, '\2')});
  if (size % 8 == 0) members.push_back({"a/byteorder", "big"});
  try_reader(io_test::zip_of(members),
             [](const io::Bytes& file) { return io::read_torch(file, file_name, copy_allowance); });
  return 0;
}
