// Defines the plain functions that tensor/ declares. Programs that link the compiled engine never parse this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tinygrad/tensor/any_tensor.hpp"
#include "tinygrad/tensor/scoped_settings.hpp"

namespace tinygrad {
namespace detail {

TINYGRAD_API void require_list_length(const Ints& extents, int axis, std::size_t length) {
  if (static_cast<i64>(length) == extents[axis]) return;
  fail("Tensor", "shape ", extents, " needs lists of ", extents[axis], " along axis ", axis, ", got one of ", length);
}

TINYGRAD_API void require_count(const char* operation, const Ints& extents, std::size_t count) {
  if (static_cast<i64>(count) == extents.product()) return;
  fail(operation, "shape ", extents, " needs ", extents.product(), " values, got ", count);
}

TINYGRAD_API Ints with_given_lengths(const Ints& extents, const Ints& lengths) {
  Ints real = extents;
  int next = 0;
  for (int axis = 0; axis < real.size(); ++axis) {
    if (!is_bounded(extents[axis])) continue;
    real[axis] = lengths[next++];
    if (real[axis] < 0 || real[axis] > bound_of(extents[axis]))
      fail("Tensor::from", "axis ", axis, " of shape ", shape_in_words(extents), " cannot have length ", real[axis]);
  }
  return real;
}

TINYGRAD_API Var copied(DType type, const Ints& extents, const Ints& lengths, const void* elements, std::size_t count) {
  const Ints real = with_given_lengths(extents, lengths);
  require_count("Tensor::from", real, count);
  return has_bounds(extents) ? bounded_from_host(type, extents, real, elements) : from_host(type, extents, elements);
}

TINYGRAD_API Var placed(const Var& x) { return x.value->device != nullptr ? x : to_device(x, default_device()); }

TINYGRAD_API AnyTensor ParameterName::given(const std::string& name, const Ref<Cell>& cell) {
  AnyTensor named(cell);
  *(named.name_ = Ref<std::string>::make()) = name;
  return named;
}

inline int setting_within(const char* name, int value, int most) {
  if (value < 0 || value > most)
    detail::fail("ScopedSettings", name, " needs a whole number from 0 to ", most, ", got ", value);
  return value;
}

}  // namespace detail

TINYGRAD_API AnyTensor::AnyTensor() : AnyTensor(Tensor<float>()) {}

TINYGRAD_API AnyTensor::AnyTensor(const AnyTensor& other) = default;
TINYGRAD_API AnyTensor::AnyTensor(AnyTensor&& other) noexcept = default;
TINYGRAD_API AnyTensor& AnyTensor::operator=(const AnyTensor& other) = default;
TINYGRAD_API AnyTensor& AnyTensor::operator=(AnyTensor&& other) noexcept = default;
TINYGRAD_API AnyTensor::~AnyTensor() = default;

TINYGRAD_API std::vector<std::int64_t> AnyTensor::shape() const {
  const detail::Ints extents = detail::real_shape(form());
  return {extents.begin(), extents.end()};
}

TINYGRAD_API AnyTensor AnyTensor::to(const Device& device) const {
  const detail::Var moved = detail::to_device(lower(), detail::placement_of(device));
  return moved.value == lower().value ? *this : detail::tensor_of<AnyTensor>(moved);
}

TINYGRAD_API AnyTensor AnyTensor::assign(const AnyTensor& source) const {
  require("assign", source.lower().dtype(), detail::shape_with_bounds(source.lower()));
  detail::assign_broadcast(cell_, source.lower());
  return *this;
}

TINYGRAD_API AnyTensor AnyTensor::realize() const {
  detail::realize({lower()});
  return *this;
}

TINYGRAD_API std::string AnyTensor::description() const {
  const std::string& origin = cell_.peek()->origin;
  return origin.empty() ? "the tensor" : origin;
}

TINYGRAD_API void AnyTensor::require(const char* operation, detail::DType type, const detail::Ints& extents) const {
  const detail::Var own = form();
  const detail::Ints own_extents = detail::shape_with_bounds(own);
  if (own.dtype() == type && own_extents == extents) return;
  detail::fail(operation, description(), " is ", own.dtype(), detail::shape_in_words(own_extents), ", not ", type,
               detail::shape_in_words(extents));
}

TINYGRAD_API detail::Settings ScopedSettings::changed(const Changes& changes) {
  detail::Settings settings = detail::settings_in_force();
  settings.debug =
      detail::setting_within("debug", changes.debug.value_or(settings.debug), detail::Settings::most_debug);
  settings.check = changes.check.value_or(settings.check);
  settings.noopt = changes.noopt.value_or(settings.noopt);
  settings.beam = detail::setting_within("beam", changes.beam.value_or(settings.beam), detail::Settings::most_beam);
  settings.winograd = changes.winograd.value_or(settings.winograd);
  settings.tf32 = changes.tf32.value_or(settings.tf32);
  if (changes.device) settings.default_device = detail::placement_of(*changes.device);
  return settings;
}

}  // namespace tinygrad
