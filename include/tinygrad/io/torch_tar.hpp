// The first PyTorch checkpoints, such as torchvision's original ResNets: a tar archive in which "pickle" is the saved
// object, with a key in place of each tensor. "tensors" describes those, and "storages" has their elements.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/pickle.hpp"
#include "tinygrad/io/tar.hpp"
#include "tinygrad/io/torch_storages.hpp"

namespace tinygrad::detail::io::checkpoint {

/// Refers to `file` and `where`, which must outlive it.
class TarReader {
 public:
  TarReader(const Source& file, std::string_view where) : file_(file), where_(where), storages_(file) {}

  Description describe() && {
    enter("storages");
    for (u64 left = next_count(); left > 0; --left) read_storage();
    const Pickle parts = next_pickle();
    for (const Id part : parts[parts.root].items) add_part(parts, parts[part]);

    enter("tensors");
    for (u64 left = next_count(); left > 0; --left) read_tensor();

    enter("pickle");
    const Pickle objects = next_pickle();
    return {find_tensors(objects, where_, tensors_), std::move(storages_)};
  }

 private:
  struct Storage {
    DType dtype;
    StorageRange range;
  };

  [[noreturn]] void damaged(std::string_view cause) const { fail(where_, "is damaged: ", cause); }

  void enter(std::string_view name) {
    const Optional<TarMember> member = find_tar_member(file_, name, where_);
    if (!member) {
      fail(where_, "is a tar archive with no member ", in_quotes(name),
           ", not a PyTorch checkpoint; if there is one inside, unpack it first");
    }
    offset_ = member->offset;
    end_ = member->offset + member->size;
  }

  Pickle next_pickle() {
    Pickle next = pickle::parse_next(file_, offset_, where_);
    if (offset_ > end_) damaged("a member of the archive ends too early");
    pickled_bytes_ += next.size;
    if (pickled_bytes_ > max_header_bytes) {
      fail(where_, "its pickles have more bytes than the limit of ", max_header_bytes);
    }
    return next;
  }

  u64 next_count() {
    const Pickle count = next_pickle();
    const auto number = static_cast<u64>(count[count.root].number);
    if (number > max_arrays) fail(where_, "claims ", number, " tensors or storages; the limit is ", max_arrays);
    return number;
  }

  Vector<i64> next_numbers(int count) {
    const Bytes bytes = file_.read_claimed(offset_, 8 * static_cast<u64>(count), where_, "a tensor's description");
    offset_ += bytes.size;
    Cursor cursor(bytes.view(), where_, "a tensor's description");
    Vector<i64> numbers(count);
    for (i64& number : numbers) number = static_cast<i64>(cursor.number(8));
    return numbers;
  }

  std::string key_in(const Pickle& objects, const Object& tuple, int position) const {
    const Object& key = objects.item(tuple, position);
    if (key.kind != Kind::integer) damaged("a key is not an integer");
    return text_of(key.number);
  }

  Storage storage_with_key(const std::string& key) const {
    const Optional<int> position = keys_.find(key);
    if (!position) damaged(text_of("the storage ", key, " is missing"));
    return known_[*position];
  }

  void add(const std::string& key, Storage storage) {
    keys_.add(key, where_);
    known_.push_back(std::move(storage));
  }

  /// (key, device, class), and then the storage.
  void read_storage() {
    const Pickle entry = next_pickle();
    const std::string key = key_in(entry, entry[entry.root], 0);
    const std::string_view storage_class = entry.item(entry[entry.root], 2).text;
    const Optional<DType> dtype = dtype_of_storage(storage_class);
    if (!dtype) fail(where_, "has a storage of the unknown class ", in_quotes(storage_class));
    add(key, {*dtype, {key, 0, storages_.add(key, storage_class, offset_, where_)}});
  }

  /// A storage that is part of another: (key, the other's key, start, length).
  void add_part(const Pickle& objects, const Object& part) {
    Storage storage = storage_with_key(key_in(objects, part, 1));
    const u64 start = checked_byte_count(storage.dtype, {&objects.item(part, 2).number, 1}, where_);
    const u64 size = checked_byte_count(storage.dtype, {&objects.item(part, 3).number, 1}, where_);
    if (start + size > storage.range.size) damaged("a part of a storage reaches beyond it");
    storage.range.start += start;
    storage.range.size = size;
    add(key_in(objects, part, 0), std::move(storage));
  }

  /// (key, its storage's key, class), and then in binary its rank, shape, strides and offset.
  void read_tensor() {
    const Pickle entry = next_pickle();
    const Object& keys = entry[entry.root];
    const u64 rank = static_cast<u64>(next_numbers(1)[0]) & 0xffffffff;  // The upper half is arbitrary.
    if (rank > max_rank) fail(where_, "a tensor has more axes than the limit of ", max_rank);
    TensorRecord& tensor = tensors_[key_in(entry, keys, 0)];
    tensor.shape = next_numbers(static_cast<int>(rank));
    tensor.strides = next_numbers(static_cast<int>(rank));
    tensor.offset = next_numbers(1)[0];
    if (entry.item(keys, 1).kind == Kind::ignored) {
      tensor.unreadable = "is a tensor without a storage";
      return;
    }
    Storage storage = storage_with_key(key_in(entry, keys, 1));
    tensor.dtype = storage.dtype;
    tensor.storage = std::move(storage.range);
    mend_old_empty_tensor(tensor);
  }

  const Source& file_;
  std::string_view where_;
  u64 offset_ = 0;
  u64 end_ = 0;  // of the member that is being read
  u64 pickled_bytes_ = 0;
  StoragesInSequence storages_;
  NameIndex keys_;  // of `known_`
  Vector<Storage> known_;
  KeyedTensors tensors_;
};

}  // namespace tinygrad::detail::io::checkpoint
