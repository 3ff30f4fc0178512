// What a program has made of its steady inputs, such as packed weights: a cache keyed by their buffers and versions.
#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "tinygrad/compiler/program/program.hpp"
#include "tinygrad/engine/buffer.hpp"

namespace tinygrad::detail {

class PreparedCache {
 public:
  /// Null unless it was made from these inputs as they are now.
  std::shared_ptr<Buffer> find(const Program& program, const Bindings& inputs) {
    const std::lock_guard lock(mutex_);
    for (std::size_t i = 0; contents_ && i < sources_.size(); ++i) {
      if (sources_[i] != item(inputs, program.steady_inputs[i])->version) contents_ = nullptr;
    }
    return contents_;
  }

  void keep(const Program& program, const Bindings& inputs, std::shared_ptr<Buffer> contents) {
    const std::lock_guard lock(mutex_);
    sources_.clear();
    for (const i64 position : program.steady_inputs) {
      if (item(inputs, position)->may_change) contents = nullptr;
      sources_.push_back(item(inputs, position)->version);
    }
    contents_ = std::move(contents);
  }

 private:
  std::mutex mutex_;
  std::vector<u64> sources_;  ///< the version of each steady input
  std::shared_ptr<Buffer> contents_;
};

}  // namespace tinygrad::detail
