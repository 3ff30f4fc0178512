// From the tensors that a checkpoint describes to arrays, whichever way the file keeps their storages.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/source.hpp"
#include "tinygrad/io/torch_finder.hpp"

namespace tinygrad::detail::io::checkpoint {

/// The bytes of the storage with a key; nothing if the file lacks it.
using StorageReader = Closure<Optional<Bytes>(const std::string& key)>;

/// Reads a storage once, however many tensors view it.
class Storages {
 public:
  explicit Storages(const StorageReader& reader) : reader_(reader) {}

  u64 bytes_read() const { return bytes_read_; }

  StoredArray locate(const TensorRecord& tensor, std::string_view where) {
    const StorageRange& range = tensor.storage;
    const Bytes& storage = with_key(range.key, where);
    const u64 end = range.start + range.size;
    if (end > storage.size) fail(where, "its storage needs ", end, " bytes, but the file has ", storage.size);
    if (tensor.offset < 0) fail(where, "its offset ", tensor.offset, " is negative");

    // A view with no elements may start beyond the end. Any other that does will find no bytes there.
    const auto offset = static_cast<u64>(tensor.offset);
    const u64 length = range.size / element_size(tensor.dtype);
    const u64 skipped = (offset < length ? offset : length) * element_size(tensor.dtype);
    return {
        .dtype = tensor.dtype,
        .shape = tensor.shape,
        .strides = tensor.strides,
        .bytes = storage.slice(range.start + skipped, range.size - skipped),
        .float8 = tensor.float8,
    };
  }

 private:
  const Bytes& with_key(const std::string& key, std::string_view where) {
    if (const Bytes* const found = read_.find(key)) return *found;
    const Optional<Bytes> storage = reader_(key);
    if (!storage) fail(where, "its storage ", in_quotes(key), " is missing from the file");
    bytes_read_ += storage->size;
    return read_[key] = *storage;
  }

  const StorageReader& reader_;
  HashMap<std::string, Bytes> read_;
  u64 bytes_read_ = 0;
};

/// Zero strides let a few bytes stand for any amount, so all copies are added up before the first is made.
inline void require_modest_copies(const Vector<StoredArray>& views, u64 stored, u64 allowance, std::string_view where) {
  u64 to_copy = 0;
  for (const StoredArray& view : views) {
    const bool may_be_copied = !has_native_layout(view) || view.dtype == DType::boolean || view.float8 != nullptr;
    const u64 count = checked_byte_count(view, where) * (view.float8 != nullptr ? 2 : 1);
    if (may_be_copied && __builtin_add_overflow(to_copy, count, &to_copy)) to_copy = ~u64{0};
  }
  const u64 limit = max_copy_ratio * stored + allowance;
  if (to_copy > limit) fail(where, "its views expand ", stored, " stored bytes to ", to_copy, "; the limit is ", limit);
}

/// What the part of a reader that knows the file's layout finds out.
struct Description {
  Findings findings;
  StorageReader read_storage;
  bool is_big_endian = false;
};

inline Contents read_described(Description description, u64 allowance, std::string_view where) {
  const Vector<NamedTensor>& tensors = description.findings.tensors;
  Vector<StoredArray> views;
  views.reserve(tensors.size());
  {
    Storages storages(description.read_storage);
    for (const NamedTensor& tensor : tensors) {
      const std::string place = inside(where, "tensor", tensor.name);
      views.push_back(storages.locate(tensor.record, place));
      views.back().is_big_endian = description.is_big_endian;
      checked_byte_count(views.back(), place);
    }
    require_modest_copies(views, storages.bytes_read(), allowance, where);
  }

  Contents contents{{}, std::move(description.findings.omissions)};
  contents.arrays.reserve(tensors.size());
  for (int i = 0; i < tensors.size(); ++i) {
    // Letting go of each view frees a storage as soon as the last copy has been made from it.
    contents.arrays.push_back(to_array(tensors[i].name, std::exchange(views[i], {}), where));
  }
  return contents;
}

/// The storages of the formats from before PyTorch 1.6, in which each is its length and then its elements.
class StoragesInSequence {
 public:
  explicit StoragesInSequence(Source file) : file_(std::move(file)) {}

  /// Notes the storage at `offset`, moves that past it, and returns its size in bytes.
  u64 add(std::string_view key, std::string_view storage_class, u64& offset, std::string_view where) {
    const std::string what = "the storage " + in_quotes(key);
    const Bytes start = file_.read_claimed(offset, 8, where, what);
    const auto length = static_cast<i64>(Cursor(start.view(), where, what).number(8));
    const Place place{offset + 8, storage_bytes(storage_class, length, where)};
    file_.require_range(place.offset, place.size, where, what);
    keys_.add(key, where);
    places_.push_back(place);
    offset = place.offset + place.size;
    return place.size;
  }

  Optional<Bytes> operator()(const std::string& key) const {
    const Optional<int> position = keys_.find(key);
    if (!position) return std::nullopt;
    return file_.read_aligned(places_[*position].offset, places_[*position].size);
  }

 private:
  struct Place {
    u64 offset;
    u64 size;
  };

  Source file_;
  NameIndex keys_;
  Vector<Place> places_;
};

}  // namespace tinygrad::detail::io::checkpoint
