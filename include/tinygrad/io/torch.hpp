// PyTorch checkpoints: a zip archive with one folder, in which data.pkl describes tensors as views of the storages
// in data/. Out come the tensors, row-major and under dotted names; all other values are left out.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tinygrad/io/format.hpp"
#include "tinygrad/io/mapping.hpp"
#include "tinygrad/io/stored_array.hpp"
#include "tinygrad/io/torch_pickle.hpp"
#include "tinygrad/io/zip.hpp"

namespace tinygrad::detail::io {
namespace checkpoint {

/// The entries of a checkpoint, by their roles. A storage is extracted once, however many tensors view it.
class Contents {
 public:
  Contents(std::string_view file, std::string_view where)
      : archive_(file, where), where_(where), storages_(archive_.entries().size()) {
    pickle_ = &find_pickle();
    folder_ = pickle_->name.substr(0, pickle_->name.find('/') + 1);
    if (find("constants.pkl")) fail(where, "is a TorchScript program, not a checkpoint; save its state_dict()");
    is_big_endian_ = read_is_big_endian();
  }

  Bytes pickle() const {
    if (pickle_->size > max_header_bytes) {
      fail(where_, "the pickle claims ", pickle_->size, " bytes; the limit is ", max_header_bytes);
    }
    return archive_.extract(*pickle_);
  }

  u64 extracted_bytes() const { return extracted_bytes_; }

  StoredArray locate(const TensorRecord& tensor, std::string_view where) {
    const Bytes& storage = storage_named(tensor.storage_key, where);
    const u64 size = checked_byte_count(tensor.storage_dtype, {&tensor.storage_length, 1}, where);
    if (size > storage.size) fail(where, "its storage needs ", size, " bytes, but the archive has ", storage.size);
    if (tensor.offset < 0) fail(where, "its offset ", tensor.offset, " is negative");

    // A view with no elements may start beyond the end. Any other that does will find no bytes there.
    const auto offset = static_cast<u64>(tensor.offset);
    const u64 length = size / element_size(tensor.dtype);
    const u64 skipped = (offset < length ? offset : length) * element_size(tensor.dtype);
    return {tensor.dtype, tensor.shape, tensor.strides, storage.slice(skipped, size - skipped), is_big_endian_};
  }

 private:
  std::optional<u64> find(std::string_view name) const { return archive_.find(text_of(folder_, name)); }

  const ZipEntry& find_pickle() const {
    bool has_npy = false;
    for (const ZipEntry& entry : archive_.entries()) {
      if (entry.name.substr(entry.name.find('/') + 1) == "data.pkl") return entry;
      has_npy = has_npy || entry.name.ends_with(".npy");
    }
    if (has_npy) fail(where_, "is an npz file, not a PyTorch checkpoint");
    fail(where_, "is a zip archive with no data.pkl, not a PyTorch checkpoint");
  }

  bool read_is_big_endian() const {
    const std::optional<u64> position = find("byteorder");
    if (!position) return false;
    const Bytes order = archive_.extract(archive_.entries()[*position]);
    if (order.view() != "little" && order.view() != "big") fail(where_, "unknown byte order ", in_quotes(order.view()));
    return order.view() == "big";
  }

  const Bytes& storage_named(std::string_view key, std::string_view where) {
    constexpr u64 longest_key = 255;  // real ones are numbers; a huge one would be hashed again for every tensor
    const std::optional<u64> position = key.size() <= longest_key ? find(text_of("data/", key)) : std::nullopt;
    if (!position) fail(where, "its storage ", in_quotes(key), " is missing from the archive");
    Bytes& storage = storages_[*position];
    if (storage.data == nullptr) {
      storage = archive_.extract(archive_.entries()[*position]);
      extracted_bytes_ += storage.size;
    }
    return storage;
  }

  ZipArchive archive_;
  std::string_view where_;
  std::vector<Bytes> storages_;  // by the entry's position
  const ZipEntry* pickle_ = nullptr;
  std::string_view folder_;
  bool is_big_endian_ = false;
  u64 extracted_bytes_ = 0;
};

}  // namespace checkpoint

/// In the pickle's order. Tied tensors share memory; none depends on `file`. For `allowance`, see `copy_allowance`.
inline std::vector<Array> read_torch(const Bytes& file, std::string_view where, u64 allowance = copy_allowance) {
  expect_format(file.view(), zip_format, "a PyTorch zip checkpoint", where);
  checkpoint::Contents contents(file.view(), where);
  const Bytes pickled = contents.pickle();
  const pickle::Pickle objects(pickled.view(), checkpoint::allowed_global, where);
  const std::vector<checkpoint::NamedCall> tensors = checkpoint::TensorFinder(objects, pickled.size, where).find();

  // Zero strides let a few bytes stand for any amount, so all copies are added up before the first is made.
  std::vector<StoredArray> views;
  views.reserve(tensors.size());
  u64 to_copy = 0;
  for (const checkpoint::NamedCall& tensor : tensors) {
    const std::string place = inside(where, "tensor", tensor.name);
    views.push_back(contents.locate(checkpoint::TensorDecoder(objects, place).decode(*tensor.call), place));
    const u64 count = checked_byte_count(views.back(), place);
    const bool may_be_copied = !has_native_layout(views.back()) || views.back().dtype == DType::boolean;
    if (may_be_copied && __builtin_add_overflow(to_copy, count, &to_copy)) to_copy = ~u64{0};
  }
  const u64 limit = max_copy_ratio * contents.extracted_bytes() + allowance;
  if (to_copy > limit) {
    fail(where, "its views expand ", contents.extracted_bytes(), " stored bytes to ", to_copy, "; the limit is ",
         limit);
  }

  std::vector<Array> arrays;
  arrays.reserve(tensors.size());
  for (u64 i = 0; i < tensors.size(); ++i) arrays.push_back(to_array(tensors[i].name, views[i], where));
  return arrays;
}

inline std::vector<Array> read_torch(const std::string& path) { return read_torch(map_file(path), path); }

}  // namespace tinygrad::detail::io
