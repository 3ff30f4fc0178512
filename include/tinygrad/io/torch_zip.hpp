// The checkpoints of PyTorch 1.6 and later: a zip archive with one folder, in which data.pkl describes tensors as
// views of the storages in data/.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/pickle.hpp"
#include "tinygrad/io/torch_storages.hpp"
#include "tinygrad/io/zip.hpp"

namespace tinygrad::detail::io::checkpoint {

inline const ZipEntry& find_pickle(const ZipArchive& archive, std::string_view where) {
  bool has_npy = false;
  for (const ZipEntry& entry : archive.entries()) {
    if (entry.name.substr(entry.name.find('/') + 1) == "data.pkl") return entry;
    has_npy = has_npy || entry.name.ends_with(".npy");
  }
  if (has_npy) fail(where, "is an npz file, not a PyTorch checkpoint");
  fail(where, "is a zip archive with no data.pkl, not a PyTorch checkpoint");
}

inline Optional<Bytes> extract_named(const ZipArchive& archive, std::string_view name) {
  const Optional<int> position = archive.find(name);
  if (!position) return std::nullopt;
  return archive.extract(archive.entries()[*position]);
}

inline bool says_big_endian(const Optional<Bytes>& order, std::string_view where) {
  if (!order || order->view() == "little") return false;
  if (order->view() != "big") fail(where, "unknown byte order ", in_quotes(order->view()));
  return true;
}

/// The result refers to `archive`.
inline Description describe_zip(const ZipArchive& archive, std::string_view where) {
  const ZipEntry& pickled = find_pickle(archive, where);
  const std::string_view folder = pickled.name.substr(0, pickled.name.find('/') + 1);
  if (archive.find(text_of(folder, "constants.pkl"))) {
    fail(where, "is a TorchScript program, not a checkpoint; save its state_dict()");
  }
  if (pickled.size > max_header_bytes) {
    fail(where, "the pickle claims ", pickled.size, " bytes; the limit is ", max_header_bytes);
  }
  return {
      find_tensors(pickle::parse(archive.extract(pickled), where), where),
      [&archive, folder](const std::string& key) { return extract_named(archive, text_of(folder, "data/", key)); },
      says_big_endian(extract_named(archive, text_of(folder, "byteorder")), where),
  };
}

}  // namespace tinygrad::detail::io::checkpoint
