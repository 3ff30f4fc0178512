// What programs have made of their invariant inputs, such as packed weights.
#pragma once

#include <mutex>
#include <utility>

#include "tinygrad/compiler/program/program.hpp"
#include "tinygrad/engine/running/buffer.hpp"

namespace tinygrad::detail {

/// No two buffers, and no two states of one, have the same version.
inline Vector<u64> versions_of(const Program::Prepared& prepared, const Bindings& inputs) {
  Vector<u64> versions;
  for (const int input : prepared.inputs) versions.push_back(inputs[input]->version);
  return versions;
}

/// Lets the programs of a device share their prepared buffers. It keeps none alive.
class PreparedStore {
 public:
  /// Null unless some program holds it.
  Ref<Buffer> find(const Program::Prepared& prepared, const Bindings& inputs) {
    const std::lock_guard lock(mutex_);
    return find_among(made_[prepared.recipe], versions_of(prepared, inputs));
  }

  /// Returns `contents`, or an equal buffer that was there before.
  Ref<Buffer> add(const Program::Prepared& prepared, const Bindings& inputs, const Ref<Buffer>& contents) {
    const std::lock_guard lock(mutex_);
    Vector<Made>& alike = made_[prepared.recipe];
    Vector<u64> versions = versions_of(prepared, inputs);
    if (Ref<Buffer> earlier = find_among(alike, versions)) return earlier;
    alike.erase_if([](const Made& each) { return each.contents.expired(); });
    alike.push_back({std::move(versions), WeakRef<Buffer>(contents)});
    return contents;
  }

 private:
  struct Made {
    Vector<u64> versions;
    WeakRef<Buffer> contents;
  };

  static Ref<Buffer> find_among(const Vector<Made>& alike, const Vector<u64>& versions) {
    for (const Made& each : alike) {
      if (Ref<Buffer> contents = each.versions == versions ? each.contents.lock() : Ref<Buffer>()) return contents;
    }
    return {};
  }

  std::mutex mutex_;
  HashMap<Vector<i64>, Vector<Made>> made_;  ///< by recipe
};

/// The prepared buffers of one program.
class PreparedCache {
 public:
  /// None unless all are there for these inputs as they are now.
  Bindings find(const Program& program, const Bindings& inputs, PreparedStore& store) {
    const std::lock_guard lock(mutex_);
    if (!contents_.empty() && are_current(program, inputs)) return contents_;
    Bindings shared;
    for (const Program::Prepared& prepared : program.prepared) {
      if (Ref<Buffer> found = store.find(prepared, inputs)) shared.push_back(std::move(found));
    }
    hold(program, inputs, shared.size() == program.prepared.size() ? std::move(shared) : Bindings());
    return contents_;
  }

  /// `slots` are those of a run that has made them.
  void keep(const Program& program, const Bindings& slots, PreparedStore& store) {
    Bindings kept;
    for (const Program::Prepared& prepared : program.prepared) {
      if (any_of(prepared.inputs, [&](int input) { return slots[input]->may_change; })) return;
      kept.push_back(store.add(prepared, slots, slots[program.first_prepared_slot() + kept.size()]));
    }
    const std::lock_guard lock(mutex_);
    hold(program, slots, std::move(kept));
  }

 private:
  [[nodiscard]] bool are_current(const Program& program, const Bindings& inputs) const {
    const u64* version = versions_.data();
    for (const Program::Prepared& prepared : program.prepared) {
      for (const int input : prepared.inputs) {
        if (*version++ != inputs[input]->version) return false;
      }
    }
    return true;
  }

  void hold(const Program& program, const Bindings& inputs, Bindings contents) {
    contents_ = std::move(contents);
    versions_.clear();
    for (const Program::Prepared& prepared : program.prepared) versions_.append(versions_of(prepared, inputs));
  }

  std::mutex mutex_;
  Vector<u64> versions_;
  Bindings contents_;
};

}  // namespace tinygrad::detail
