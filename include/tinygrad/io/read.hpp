// A path in, the contents of the file out, or of all the files that it is the index of.
#pragma once

#include <unistd.h>

#include <string>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/atomic_save.hpp"
#include "tinygrad/io/mapping.hpp"
#include "tinygrad/io/npz.hpp"
#include "tinygrad/io/omissions.hpp"
#include "tinygrad/io/safetensors.hpp"
#include "tinygrad/io/shards.hpp"
#include "tinygrad/io/torch.hpp"

namespace tinygrad::detail::io {

/// Reads one of `count` files.
using FileReader = FunctionRef<Contents(const std::string& path, u64 count)>;

inline Contents read_shards(const ShardIndex& index, const std::string& path, FileReader read_file) {
  // Links are not resolved: in Hugging Face's cache, the index and each shard beside it link to files named by hash.
  const std::string folder = folder_of(path);
  for (const std::string& shard : index.shards()) {
    const std::string action = "find its shard " + in_quotes(shard);
    if (::access((folder + shard).c_str(), F_OK) != 0) fail_with_errno(path, action);
  }
  const auto count = static_cast<u64>(index.shards().size());
  return index.read([&](const std::string& shard) { return read_file(folder + shard, count); });
}

inline Contents read_file_or_shards(const std::string& path, std::string_view wanted, FileReader read_file) {
  const Source file = Source::open(path);
  const bool is_index = format_of(file.head().view()) == json_format;
  Contents contents = is_index ? read_shards(ShardIndex(file, wanted, path), path, read_file) : read_file(path, 1);
  require_something_read(contents, path);
  return contents;
}

inline Contents read_safetensors(const std::string& path) {
  return read_file_or_shards(path, safetensors_format, [](const std::string& file, u64 /*count*/) {
    return read_safetensors(Source::open(file), file);
  });
}

/// The arrays stay in the file.
inline Contents map_safetensors(const std::string& path) {
  return read_file_or_shards(path, safetensors_format, [](const std::string& file, u64 /*count*/) {
    return read_safetensors(map_file(file), file);
  });
}

inline Contents read_torch(const std::string& path) {
  return read_file_or_shards(path, any_torch_format, [](const std::string& file, u64 count) {
    return read_torch(Source::open(file), file, copy_allowance / count);
  });
}

inline Contents read_npz(const std::string& path) {
  Contents contents = read_npz(Source::open(path), path);
  require_something_read(contents, path);
  return contents;
}

inline Array read_npy(const std::string& path) { return read_npy(Source::open(path), path); }

}  // namespace tinygrad::detail::io
