// What a checkpoint's pickle means: which globals it may use, where its tensors are, and what each one says.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tinygrad/io/dtype_names.hpp"
#include "tinygrad/io/name_index.hpp"
#include "tinygrad/io/pickle.hpp"

namespace tinygrad::detail::io::checkpoint {

using pickle::Kind;
using pickle::Object;
using pickle::Pickle;

inline constexpr std::string_view rebuild_tensor_v2 = "torch._utils._rebuild_tensor_v2";
inline constexpr std::string_view rebuild_tensor_v3 = "torch._utils._rebuild_tensor_v3";
inline constexpr std::string_view rebuild_parameter = "torch._utils._rebuild_parameter";
inline constexpr std::string_view rebuild_parameter_with_state = "torch._utils._rebuild_parameter_with_state";
inline constexpr std::string_view rebuild_from_type = "torch._tensor._rebuild_from_type_v2";
inline constexpr std::string_view untyped_storage = "torch.storage.UntypedStorage";

inline constexpr std::string_view tensor_makers[] = {
    rebuild_tensor_v2, rebuild_tensor_v3, rebuild_parameter, rebuild_parameter_with_state, rebuild_from_type,
};

/// Counter is in the state of PyTorch's MultiStepLR. Types that we lack are here so that the error names the tensor.
inline constexpr std::string_view plain_globals[] = {
    untyped_storage,
    "torch.Tensor",
    "torch.Size",
    "torch.device",
    "collections.Counter",
    "torch.bool",
    "torch.int8",
    "torch.int16",
    "torch.int32",
    "torch.int64",
    "torch.uint8",
    "torch.uint16",
    "torch.uint32",
    "torch.uint64",
    "torch.float16",
    "torch.bfloat16",
    "torch.float32",
    "torch.float64",
    "torch.float8_e4m3fn",
    "torch.float8_e5m2",
    "torch.ComplexFloatStorage",
    "torch.ComplexDoubleStorage",
};

inline std::string_view find_among(std::span<const std::string_view> names, std::string_view name) {
  for (const std::string_view known : names) {
    if (known == name) return known;
  }
  return {};
}

inline std::string_view allowed_global(std::string_view name) {
  if (const auto dtype = dtype_named(&DTypeNames::torch_storage, name)) {
    return name_in(&DTypeNames::torch_storage, *dtype);
  }
  const std::string_view maker = find_among(tensor_makers, name);
  return maker.empty() ? find_among(plain_globals, name) : maker;
}

struct NamedCall {
  std::string name;
  const Object* call;
};

/// Walks nested containers and names each tensor by the keys and indices that lead to it.
class TensorFinder {
 public:
  TensorFinder(const Pickle& pickle, u64 pickle_size, std::string_view where)
      : pickle_(pickle), where_(where), visits_left_(pickle_size + max_repeated_values) {}

  std::vector<NamedCall> find() && {
    visit(pickle_.root(), 0);
    return std::move(found_);
  }

 private:
  struct Step {
    const Object* container;
    u64 position;  ///< among its items
  };

  void visit(const Object& object, u64 depth) {
    if (visits_left_-- == 0)
      fail(where_, "shared references repeat more values than the limit of ", max_repeated_values);
    if (object.kind == Kind::persistent) fail(inside(where_, "value", name_at(depth)), "is a storage, not a tensor");
    if (object.kind == Kind::call && !find_among(tensor_makers, pickle_[object.items[0]].text).empty()) {
      found_.push_back({name_at(depth), &object});
      names_.add(found_.back().name, where_);
      return;
    }
    if (object.items.empty()) return;
    if (depth == max_nesting)
      fail(where_, "containers are circular, or their nesting exceeds the limit of ", max_nesting);
    for (u64 position = 0; position < object.items.size(); ++position) {
      path_[depth] = {&object, position};
      visit(pickle_[object.items[position]], depth + 1);
    }
  }

  std::string label_of(const Step& step) const {
    const Kind kind = step.container->kind;
    if (kind == Kind::list || kind == Kind::tuple) return text_of(step.position);
    const bool is_dict_value = kind == Kind::dict && step.position % 2 == 1;
    if (is_dict_value) {
      const Object& key = pickle_[step.container->items[step.position - 1]];
      if (key.kind == Kind::string) return std::string(key.text);
      if (key.kind == Kind::integer) return text_of(key.number);
    }
    fail(where_, "a tensor has no name: it must be in a list, in a tuple, or under a string or integer key");
  }

  std::string name_at(u64 depth) {
    std::string name;
    for (u64 level = 0; level < depth; ++level) {
      if (level > 0) name += '.';
      name += label_of(path_[level]);
      if (name.size() > name_bytes_left_)
        fail(where_, "the names take more bytes than the limit of ", max_header_bytes);
    }
    name_bytes_left_ -= name.size();
    return name;
  }

  const Pickle& pickle_;
  std::string_view where_;
  u64 visits_left_;
  u64 name_bytes_left_ = max_header_bytes;
  Step path_[max_nesting] = {};
  NameIndex names_;
  std::vector<NamedCall> found_;
};

/// A strided view of a storage. Nothing here has been checked against that storage yet.
struct TensorRecord {
  DType dtype = DType::f32;
  std::string_view storage_key;
  DType storage_dtype = DType::u8;
  i64 storage_length = 0;  ///< in elements of `storage_dtype`
  i64 offset = 0;          ///< in elements of `dtype`
  std::vector<i64> shape;
  std::vector<i64> strides;
};

/// Reads the arguments of the call that would rebuild one tensor.
class TensorDecoder {
 public:
  TensorDecoder(const Pickle& pickle, std::string_view where) : pickle_(pickle), where_(where) {}

  TensorRecord decode(const Object& call) const {
    std::string_view maker = item(call, 0, Kind::global).text;
    const Object* arguments = &item(call, 1, Kind::tuple);
    if (maker == rebuild_parameter || maker == rebuild_parameter_with_state) {  // (tensor, requires_grad, ...)
      const Object& data = item(*arguments, 0, Kind::call);
      maker = item(data, 0, Kind::global).text;
      arguments = &item(data, 1, Kind::tuple);
    }
    if (maker == rebuild_from_type) {  // (maker, type, arguments, attributes), as for nn.Buffer
      maker = item(*arguments, 0, Kind::global).text;
      arguments = &item(*arguments, 2, Kind::tuple);
    }
    if (maker != rebuild_tensor_v2 && maker != rebuild_tensor_v3) malformed();
    return decode_view(*arguments, maker == rebuild_tensor_v3);
  }

 private:
  [[noreturn]] void malformed() const { fail(where_, "is not described as torch.save describes a tensor"); }

  [[noreturn]] void unsupported(std::string_view type) const {
    fail(where_, "has the unsupported element type ", in_quotes(type));
  }

  const Object& item(const Object& container, u64 position, Kind kind) const {
    if (position >= container.items.size() || pickle_[container.items[position]].kind != kind) malformed();
    return pickle_[container.items[position]];
  }

  std::vector<i64> integers(const Object& tuple) const {
    if (tuple.items.size() > max_rank) fail(where_, "has more axes than the limit of ", max_rank);
    std::vector<i64> numbers(tuple.items.size());
    for (u64 i = 0; i < numbers.size(); ++i) numbers[i] = item(tuple, i, Kind::integer).number;
    return numbers;
  }

  DType dtype_of_storage(std::string_view global) const {
    if (global == untyped_storage) return DType::u8;
    const std::optional<DType> dtype = dtype_named(&DTypeNames::torch_storage, global);
    if (!dtype) unsupported(global);
    return *dtype;
  }

  DType dtype_of(std::string_view global) const {
    for (const DTypeNames& row : dtype_names) {
      if (global == text_of("torch.", row.dtype)) return row.dtype;
    }
    unsupported(global);
  }

  /// (storage, offset, shape, strides, requires_grad, hooks), then the dtype in version 3, then optional flags.
  TensorRecord decode_view(const Object& arguments, bool has_dtype) const {
    const u64 flags_position = has_dtype ? 7 : 6;
    if (arguments.items.size() > flags_position && !pickle_[arguments.items[flags_position]].items.empty()) {
      fail(where_, "is a lazily negated or conjugated view; call resolve_neg() and resolve_conj() before saving");
    }
    // ("storage", type, key, device, length)
    const Object& storage = item(item(arguments, 0, Kind::persistent), 0, Kind::tuple);
    if (item(storage, 0, Kind::string).text != "storage") malformed();
    const DType storage_dtype = dtype_of_storage(item(storage, 1, Kind::global).text);
    return {
        .dtype = has_dtype ? dtype_of(item(arguments, 6, Kind::global).text) : storage_dtype,
        .storage_key = item(storage, 2, Kind::string).text,
        .storage_dtype = storage_dtype,
        .storage_length = item(storage, 4, Kind::integer).number,
        .offset = item(arguments, 1, Kind::integer).number,
        .shape = integers(item(arguments, 2, Kind::tuple)),
        .strides = integers(item(arguments, 3, Kind::tuple)),
    };
  }

  const Pickle& pickle_;
  std::string_view where_;
};

}  // namespace tinygrad::detail::io::checkpoint
