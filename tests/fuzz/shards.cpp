// The index of a sharded model. Its shards are made up here, so that no input opens a file.
#include "tinygrad/io/shards.hpp"

#include <string>

#include "target.hpp"

namespace {

/// With the names that the seeds list, and one that they do not.
fuzz::io::Contents made_up_shard(const std::string& name) {
  using namespace fuzz;
  const bool is_plain = name.find('/') == std::string::npos && name.find('\0') == std::string::npos;
  require(is_plain && !name.empty() && name != "." && name != "..", "a shard lies beside its index");
  const auto array = [](const char* key) {
    return io::Array{key, tinygrad::detail::DType::u8, {1}, io::copy_of("x", file_name).data};
  };
  if (name.starts_with("sharded-1")) return {{array("a.weight"), array("a.bias")}, {}};
  return {{array("b.weight"), array("c")}, {{"a.bias", "is made up"}}};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fuzz;
  try_reader(as_text(data, size), [](const io::Bytes& file) {
    return io::ShardIndex(file, "a model", file_name).read([](const std::string& name) { return made_up_shard(name); });
  });
  return 0;
}
