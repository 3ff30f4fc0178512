// What a program has made of its invariant inputs, such as packed weights: a cache keyed by their buffers and versions.
#pragma once

#include <mutex>
#include <utility>

#include "tinygrad/compiler/program/program.hpp"
#include "tinygrad/engine/running/buffer.hpp"

namespace tinygrad::detail {

class PreparedCache {
 public:
  /// Null unless it was made from these inputs as they are now.
  Ref<Buffer> find(const Program& program, const Bindings& inputs) {
    const std::lock_guard lock(mutex_);
    for (int i = 0; contents_ && i < sources_.size(); ++i) {
      if (sources_[i] != inputs[program.invariant_inputs[i]]->version) contents_ = {};
    }
    return contents_;
  }

  void keep(const Program& program, const Bindings& inputs, Ref<Buffer> contents) {
    const std::lock_guard lock(mutex_);
    sources_.clear();
    for (const int position : program.invariant_inputs) {
      if (inputs[position]->may_change) contents = {};
      sources_.push_back(inputs[position]->version);
    }
    contents_ = std::move(contents);
  }

 private:
  std::mutex mutex_;
  Vector<u64> sources_;  ///< the version of each invariant input
  Ref<Buffer> contents_;
};

}  // namespace tinygrad::detail
