// What connects the ranks of a job. The core knows only this interface; <tinygrad/distributed.hpp> has one on MPI.
#pragma once

#include <memory>

#include "tinygrad/base/collective.hpp"
#include "tinygrad/runtime/device.hpp"

namespace tinygrad::detail {

/// A collective that is under way. Destroying it unfinished waits until it no longer touches its buffer.
class Exchange {
 public:
  Exchange() = default;
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  virtual ~Exchange() = default;

  /// The device's later work sees the result.
  virtual void finish() = 0;
};

/// Collectives happen in the order in which they start, and after the device's earlier work. If the ranks do not agree
/// on one, each gets an `Error`.
class Group {
 public:
  Group() = default;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  virtual ~Group() = default;

  [[nodiscard]] virtual Ranks ranks() const = 0;

  /// `overlaps` says that the caller has other work to do before it needs the result.
  virtual std::unique_ptr<Exchange> start(const Collective& collective, Device& device, Address buffer,
                                          bool overlaps) = 0;
};

}  // namespace tinygrad::detail
