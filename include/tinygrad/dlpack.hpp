// Exchanging tensors with other libraries through DLPack. Optional: it needs <dlpack/dlpack.h>, version 0.6 or later.
#pragma once

#include <dlpack/dlpack.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <tinygrad.hpp>
#include <utility>
#include <vector>

namespace tinygrad {
namespace detail::dlpack {

inline DLDataType type_of(DType dtype) {
  constexpr int bool_code = 6;  // kDLBool, which has a name only from version 0.8 on.
  int code = is_float(dtype) ? kDLFloat : is_signed(dtype) ? kDLInt : kDLUInt;
  if (dtype == DType::bf16) code = kDLBfloat;
  if (dtype == DType::boolean) code = bool_code;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * bytes_of(dtype)), 1};
}

inline DType dtype_of(DLDataType given) {
  for (std::size_t i = 0; i < std::tuple_size_v<ElementTypes>; ++i) {
    const DLDataType known = type_of(static_cast<DType>(i));
    if (given.code == known.code && given.bits == known.bits && given.lanes == 1) return static_cast<DType>(i);
  }
  fail("from_dlpack", "no tensor holds type code ", int{given.code}, " with ", int{given.bits}, " bits and ",
       int{given.lanes}, " lanes");
}

inline Ints shape_of(const DLTensor& tensor) {
  if (tensor.ndim < 0 || tensor.ndim > Ints::capacity)
    fail("from_dlpack", "needs 0 to ", Ints::capacity, " axes, got ", tensor.ndim);
  if (tensor.ndim > 0 && tensor.shape == nullptr) fail("from_dlpack", "needs a shape, got a null pointer");
  Ints extents;
  i64 bits = tensor.dtype.bits;
  for (int i = 0; i < tensor.ndim; ++i) {
    if (tensor.shape[i] < 0 || __builtin_mul_overflow(bits, tensor.shape[i], &bits))
      fail("from_dlpack", "axis ", i, " cannot have extent ", tensor.shape[i]);
    extents.push_back(tensor.shape[i]);
  }
  return extents;
}

inline std::vector<i64> row_major_strides(const Ints& extents) {
  std::vector<i64> strides(extents.begin(), extents.end());
  for (int i = 0; i < extents.size(); ++i) item(strides, i) = extents.slice(i + 1).product();
  return strides;
}

/// An axis of extent 1 may have any stride.
inline bool is_row_major(const Ints& extents, const i64* strides) {
  const std::vector<i64> dense = row_major_strides(extents);
  for (int i = 0; i < extents.size(); ++i) {
    if (extents[i] > 1 && strides[i] != item(dense, i)) return false;
  }
  return true;
}

inline Var gathered(DType dtype, const Ints& extents, const std::byte* first, const i64* strides) {
  const int size = bytes_of(dtype);
  std::vector<std::byte> elements(static_cast<std::size_t>(extents.product() * size));
  for (i64 position = 0; position < extents.product(); ++position) {
    i64 offset = 0;
    i64 rest = position;
    for (int i = extents.size() - 1; i >= 0; rest /= extents[i--]) offset += rest % extents[i] * strides[i];
    std::memcpy(elements.data() + position * size, first + offset * size, static_cast<std::size_t>(size));
  }
  return from_host(dtype, extents, elements.data());
}

template <class Managed>
Var imported(Managed* managed) {
  if (managed == nullptr) fail("from_dlpack", "needs a tensor, got a null pointer");
  std::shared_ptr<Managed> owner(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  if constexpr (requires { managed->version; }) {
    if (managed->version.major != 1) fail("from_dlpack", "needs DLPack 1, got version ", managed->version.major);
  }
  const DLTensor& tensor = managed->dl_tensor;
  const DLDeviceType device = tensor.device.device_type;
  if (device != kDLCPU && device != kDLCUDAHost && device != kDLROCMHost)
    fail("from_dlpack", "needs host memory, got device type ", static_cast<int>(device));
  const DType dtype = dtype_of(tensor.dtype);
  const Ints extents = shape_of(tensor);
  if (extents.product() == 0) return all_zeros(extents, dtype);
  if (tensor.data == nullptr) fail("from_dlpack", "needs memory for shape ", extents, ", got a null pointer");

  const std::byte* first = static_cast<const std::byte*>(tensor.data) + tensor.byte_offset;
  if (tensor.strides != nullptr && !is_row_major(extents, tensor.strides))
    return gathered(dtype, extents, first, tensor.strides);
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(first) % static_cast<std::uintptr_t>(bytes_of(dtype)) == 0;
  return is_aligned ? wrap_host(dtype, extents, first, std::move(owner), false) : from_host(dtype, extents, first);
}

/// Everything that an exported tensor points to.
template <class Managed>
struct Exported {
  Exported(const Var& x, const Ints& shape)
      : memory(lent_view(x)), extents(shape.begin(), shape.end()), strides(row_major_strides(shape)) {
    managed.dl_tensor = {
        const_cast<void*>(memory.get()), {kDLCPU, 0}, x.rank(), type_of(x.dtype()), extents.data(), strides.data(), 0};
    managed.manager_ctx = this;
    managed.deleter = [](Managed* self) { delete static_cast<Exported*>(self->manager_ctx); };
  }

  std::shared_ptr<const void> memory;
  std::vector<i64> extents;
  std::vector<i64> strides;
  Managed managed{};
};

template <class Managed>
Managed* exported(const AnyTensor& x) {
  const Var value = var_of(x);
  return &(new Exported<Managed>(value, real_shape(value)))->managed;
}

template <class Managed>
AnyTensor tensor_from(Managed* managed) {
  const Ref<Cell> cell = make_cell(imported(managed));
  cell->origin = "the DLPack tensor";
  return any_tensor(cell);
}

}  // namespace detail::dlpack

/// The present value of `x`, row-major, without a copy where it already lies so and is `x`'s alone. The receiver calls
/// the deleter once, and must not write to the memory; give `x.clone()` to one that does. Until then it stays as it is,
/// whatever is assigned to `x`.
[[nodiscard]] inline DLManagedTensor* to_dlpack(const AnyTensor& x) {
  return detail::dlpack::exported<DLManagedTensor>(x);
}

/// With whatever type and shape `managed` has. Takes ownership, even if it throws: the deleter is called once, when the
/// memory is no longer needed. Aligned row-major host memory is wrapped as by `from_blob`; other layouts are copied.
inline AnyTensor from_dlpack(DLManagedTensor* managed) { return detail::dlpack::tensor_from(managed); }

/// Another type or shape throws.
template <class T, std::int64_t... Dims>
Tensor<T, Dims...> from_dlpack(DLManagedTensor* managed) {
  return from_dlpack(managed).as<T, Dims...>();
}

#ifdef DLPACK_MAJOR_VERSION

/// As `to_dlpack`, in the struct of DLPack 1, which says that the memory is read-only.
[[nodiscard]] inline DLManagedTensorVersioned* to_dlpack_versioned(const AnyTensor& x) {
  auto* const managed = detail::dlpack::exported<DLManagedTensorVersioned>(x);
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  return managed;
}

/// A template, so that `from_dlpack(nullptr)` has one meaning.
AnyTensor from_dlpack(std::same_as<DLManagedTensorVersioned> auto* managed) {
  return detail::dlpack::tensor_from(managed);
}

template <class T, std::int64_t... Dims>
Tensor<T, Dims...> from_dlpack(std::same_as<DLManagedTensorVersioned> auto* managed) {
  return detail::dlpack::tensor_from(managed).template as<T, Dims...>();
}

#endif

}  // namespace tinygrad
