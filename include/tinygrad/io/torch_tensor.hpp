// What the pickle of one tensor says, in each of the ways that PyTorch has had of saying it.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/dtype_names.hpp"
#include "tinygrad/io/omissions.hpp"
#include "tinygrad/io/stored_array.hpp"
#include "tinygrad/io/torch_values.hpp"

namespace tinygrad::detail::io::checkpoint {

/// Nothing if no tensor has its elements. Those of an untyped storage are bytes.
inline Optional<DType> dtype_of_storage(std::string_view storage_class) {
  if (storage_class.ends_with("UntypedStorage")) return DType::u8;
  return dtype_named(&DTypeNames::torch_storage, storage_class);
}

/// Old files have their storages one after another, so even those that cannot be read must be measured.
inline u64 storage_bytes(std::string_view storage_class, i64 length, std::string_view where) {
  struct Unreadable {
    std::string_view storage_class;
    i64 element_bytes;
  };
  static constexpr Unreadable others[] = {
      {"torch.ComplexFloatStorage", 8}, {"torch.ComplexDoubleStorage", 16}, {"torch.QInt8Storage", 1},
      {"torch.QUInt8Storage", 1},       {"torch.QInt32Storage", 4},         {"torch.QUInt4x2Storage", 1},
      {"torch.QUInt2x4Storage", 1},
  };
  if (const Optional<DType> dtype = dtype_of_storage(storage_class)) {
    return checked_byte_count(*dtype, {&length, 1}, where);
  }
  for (const Unreadable& other : others) {
    const i64 extents[] = {length, other.element_bytes};
    if (other.storage_class == storage_class) return checked_byte_count(DType::u8, extents, where);
  }
  fail(where, "has a storage of the unknown class ", in_quotes(storage_class));
}

/// A range of one of the file's storages.
struct StorageRange {
  std::string key;
  u64 start = 0;  ///< in bytes, as is the size
  u64 size = 0;
};

/// A strided view of a storage. Nothing here has been checked against that storage yet.
struct TensorRecord {
  std::string unreadable = {};  ///< why it is left out, if it is; then the rest means nothing
  DType dtype = DType::f32;
  const Float8* float8 = nullptr;  ///< as in `StoredArray`
  StorageRange storage = {};
  i64 offset = 0;  ///< in elements
  Vector<i64> shape = {};
  Vector<i64> strides = {};
};

/// The tensors that a tar archive describes outside its pickle, by key.
using KeyedTensors = HashMap<std::string, TensorRecord>;

/// Before PyTorch 0.4 there were no scalars, and a tensor without axes was an empty one.
inline void mend_old_empty_tensor(TensorRecord& tensor) {
  if (tensor.shape.empty() && tensor.storage.size == 0) tensor.shape = tensor.strides = {0};
}

class TensorDecoder {
 public:
  TensorDecoder(const Pickle& objects, const KeyedTensors& keyed, std::string_view where)
      : objects_(objects), keyed_(keyed), where_(where) {}

  /// For an object that `is_tensor`.
  TensorRecord decode(Id id) {
    constexpr int most_wrappers = 8;  // real ones have two at most; a damaged one may wrap itself
    for (int wrappers = 0; wrappers < most_wrappers; ++wrappers) {
      const Object& object = objects_[id];
      if (object.kind == Kind::persistent) return decode_keyed(id);
      std::string_view maker = maker_of(objects_, object);
      const Object* arguments = &item(object, pickle::arguments, Kind::tuple);
      if (maker.find("._rebuild_from_type") != std::string_view::npos) {  // (maker, subclass, arguments, attributes)
        maker = item(*arguments, 0, Kind::global).text;
        arguments = &item(*arguments, 2, Kind::tuple);
      }
      // Old classes are made empty, and then given what the later functions take as arguments.
      const Object& state = objects_.item(object, pickle::state);
      if ((is_old_wrapper(maker) || is_old_tensor_class(maker)) && state.kind == Kind::tuple) arguments = &state;

      const bool is_wrapper = is_old_wrapper(maker) || maker.starts_with("torch._utils._rebuild_parameter") ||
                              maker == "torch._utils._rebuild_device_tensor_from_cpu_tensor";
      if (!is_wrapper) return decode_call(maker, *arguments);
      id = Pickle::id_in(*arguments, 0);
      if (!is_tensor(objects_, objects_[id])) break;
    }
    malformed();
  }

  /// The object that stood for the decoded tensor's elements.
  Id storage_used() const { return storage_used_; }

 private:
  [[noreturn]] void malformed() const { fail(where_, "is not described as torch.save describes a tensor"); }

  const Object& item(const Object& container, int position, Kind kind) const {
    const Object& found = objects_.item(container, position);
    if (found.kind != kind) malformed();
    return found;
  }

  i64 integer(const Object& container, int position) const { return item(container, position, Kind::integer).number; }

  Vector<i64> integers(const Object& sequence) const {
    const bool is_size = maker_of(objects_, sequence) == "torch.Size";
    const Object& tuple = is_size ? objects_.item(objects_.item(sequence, pickle::arguments), 0) : sequence;
    if (!is_sequence(tuple)) malformed();
    if (tuple.items.size() > max_rank) fail(where_, "has more axes than the limit of ", max_rank);
    Vector<i64> numbers(tuple.items.size());
    for (int i = 0; i < numbers.size(); ++i) numbers[i] = integer(tuple, i);
    return numbers;
  }

  TensorRecord decode_keyed(Id id) {
    constexpr u64 longest_key = 20;  // it is an address, in decimal
    const std::string_view key = objects_.item(objects_[id], 0).text;
    const TensorRecord* const found = key.size() <= longest_key ? keyed_.find(std::string(key)) : nullptr;
    if (found == nullptr) return {.unreadable = "is a storage, not a tensor"};
    storage_used_ = id;
    return *found;
  }

  TensorRecord decode_call(std::string_view maker, const Object& arguments) {
    if (maker == "torch._utils._rebuild_tensor_v2") return decode_view(arguments, 2);
    if (maker == "torch._utils._rebuild_tensor_v3") return decode_view(arguments, 3);
    if (maker == "torch._utils._rebuild_tensor" || is_old_tensor_class(maker)) return decode_view(arguments, 1);
    if (maker.find("_sparse_") != std::string_view::npos) {
      return {.unreadable = "is a sparse tensor; call to_dense() before saving"};
    }
    if (maker.ends_with("_qtensor")) return {.unreadable = "is a quantized tensor; call dequantize() before saving"};
    if (maker.ends_with("_nested_tensor")) return {.unreadable = "is a nested tensor; call unbind() before saving"};
    if (maker.ends_with("_no_storage")) return {.unreadable = "is a meta tensor, which has no elements"};
    return {.unreadable = text_of("is a special tensor, made by ", in_quotes(maker), "; save a plain one")};
  }

  /// (storage, offset, shape, strides); from version 2 also (requires_grad, hooks), the dtype in 3, and optional flags.
  TensorRecord decode_view(const Object& arguments, int version) {
    if (version == 1 && objects_.item(arguments, 0).kind == Kind::ignored) {
      return {.unreadable = "is a tensor without a storage"};
    }
    // ("storage", class, key, device, length), and in old files the part that is meant
    const Object& storage = objects_.item(item(arguments, 0, Kind::persistent), 0);
    if (storage.kind == Kind::string) {
      fail(where_, "was saved with pickle protocol 0, which PyTorch cannot load either; save it with a later one");
    }
    if (item(storage, 0, Kind::string).text != "storage") malformed();

    const std::string_view storage_class = item(storage, 1, Kind::global).text;
    TensorRecord tensor = with_type(storage_class);
    if (tensor.unreadable.empty() && version == 3) tensor = with_type(item(arguments, 6, Kind::global).text);
    if (!tensor.unreadable.empty()) return tensor;
    if (!objects_.item(arguments, version == 3 ? 7 : 6).items.empty()) {
      return {.unreadable = "is a lazily negated view; call resolve_neg() before saving"};
    }

    storage_used_ = arguments.items[0];
    tensor.storage = range_of(storage, storage_class);
    tensor.offset = integer(arguments, 1);
    tensor.shape = integers(objects_.item(arguments, 2));
    tensor.strides = integers(objects_.item(arguments, 3));
    if (version == 1) mend_old_empty_tensor(tensor);
    return tensor;
  }

  /// `name` is that of a storage class or a dtype.
  static TensorRecord with_type(std::string_view name) {
    if (const Optional<DType> dtype = dtype_of_storage(name)) return {.dtype = *dtype};
    if (const Float8* float8 = float8_named(name)) return {.dtype = DType::u8, .float8 = float8};
    for (const DTypeNames& row : dtype_names) {
      if (name == text_of("torch.", row.dtype)) return {.dtype = row.dtype};
    }
    const bool is_complex = name.starts_with("torch.Complex") || name.starts_with("torch.complex");
    return {.unreadable = unsupported_type(name, is_complex ? "complex numbers; save torch.view_as_real of it" : "")};
  }

  StorageRange range_of(const Object& storage, std::string_view storage_class) const {
    const std::string_view key = item(storage, 2, Kind::string).text;
    if (key.size() > max_storage_key_bytes) fail(where_, "its storage ", in_quotes(key), " is missing from the file");
    const Object& part = objects_.item(storage, 5);  // (its own key, start, length)
    const bool is_whole = part.kind == Kind::ignored;
    return {
        .key = std::string(key),
        .start = is_whole ? 0 : storage_bytes(storage_class, integer(part, 1), where_),
        .size = storage_bytes(storage_class, is_whole ? integer(storage, 4) : integer(part, 2), where_),
    };
  }

  const Pickle& objects_;
  const KeyedTensors& keyed_;
  std::string_view where_;
  Id storage_used_ = pickle::nothing;
};

}  // namespace tinygrad::detail::io::checkpoint
