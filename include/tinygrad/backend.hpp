// Adds a backend from user code. docs/backends.md has the contract, and examples/backend a whole one.
#pragma once

#include <tinygrad.hpp>

#include "tinygrad/runtime/device.hpp"

namespace tinygrad::backend {

using Runtime = detail::Device;
using detail::Address;
using detail::Backend;
using detail::Binary;
using detail::Dependencies;
using detail::Entry;
using detail::IntegerDots;
using detail::Language;
using detail::Launch;
using detail::MatrixUnits;
using detail::Sequence;
using detail::Source;
using detail::Target;

/// From now on `Device::get` and TINYGRAD_DEVICE know its name. A name that is taken throws.
inline void register_backend(const Backend& backend) { detail::add_backend(backend); }

}  // namespace tinygrad::backend
