// Routines on a GPU: a group of threads for each item, or one thread for a tiny one.
#pragma once

#include <algorithm>
#include <bit>

#include "tinygrad/base/override.hpp"
#include "tinygrad/compiler/codegen/gpu/writer.hpp"
#include "tinygrad/routines/team.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::routines {

class GpuTeam final : public Team {
 public:
  /// Working memory is one buffer, so a first run of the algorithm only finds its size.
  static void run(const RoutineJob& job, Algorithm algorithm) {
    LoopProgram discarded = job.program;
    GpuTeam counting({job.kernel, job.target, job.name, job.lanes, discarded}, 1);
    algorithm(counting);
    GpuTeam team(job, counting.taken_);
    algorithm(team);
    team.writer_.finish(job.program);
  }

  Matrix matrix(i64 rows, i64 columns) override {
    const i64 start = std::exchange(taken_, taken_ + rows * columns);
    return {memory_, origin_ + start * stride_, rows, columns, columns * stride_, stride_};
  }

  Node hold(Node value) override { return writer_.hold({value})[0]; }
  void set(const Stores& stores) override { writer_.store(stores); }

  /// Only the outermost of these loops is shared out.
  void apart(const Operand& begin, const Operand& end, FunctionRef<void(Node)> step) override {
    if (threads_ == 1 || is_apart_) return in_order(begin, end, step);
    writer_.barrier();
    in_order(0, (index(end) - index(begin) + (threads_ - 1)) / threads_, [&](Node round) {
      const Override inside(is_apart_, true);
      const Node own = index(begin) + round * threads_ + thread_;
      writer_.when(own < index(end));
      step(own);
    });
    writer_.barrier();
  }

 private:
  static constexpr i64 most_elements_for_one_thread = 64;
  static constexpr int lone_threads_in_group = 64;

  GpuTeam(const RoutineJob& job, i64 elements)
      : Team(job.kernel), writer_(kernel_.graph(), job.name, job.target), threads_(threads_for(job.target)) {
    Graph& graph = kernel_.graph();
    const int group = threads_ > 1 ? threads_ : lone_threads_in_group;
    const Node task = writer_.task(threads_ > 1 ? items_ : ceil_div(items_, group));
    thread_ = writer_.thread(group);
    const Node position = threads_ > 1 ? task : task * group + thread_;
    item_ = item_at(position);
    writer_.when((position < items_) & item_(kernel_.is_live(kernel_.outer)));

    if (threads_ > 1 && elements * bytes_of(dtype()) + scratch_alignment <= job.target.shared_bytes) {
      memory_ = add_scratch(job.program, graph, dtype(), elements);
      origin_ = index(0);
    } else {
      // Lone threads interleave their elements, so that their accesses coalesce.
      memory_ = add_workspace(job.program, graph, dtype(), items_ * elements);
      origin_ = threads_ > 1 ? position * elements : position;
      stride_ = threads_ > 1 ? 1 : items_;
    }
  }

  [[nodiscard]] int threads_for(const Target& target) const {
    constexpr i64 elements_for_thread = 8;
    const i64 elements = std::max(operand(0).rows() * operand(0).columns(), result().rows() * result().columns() / 2);
    if (elements <= most_elements_for_one_thread) return 1;
    const auto wanted = static_cast<i64>(std::bit_ceil(static_cast<u64>(elements / elements_for_thread)));
    return static_cast<int>(std::clamp<i64>(wanted, 32, std::min(target.max_threads, 128)));
  }

  FunctionBuilder& builder() override { return writer_; }
  Node for_any_item(Node condition) override { return hold(condition); }

  ThreadWriter writer_;
  int threads_;  ///< for one item
  Node thread_;
  Node memory_;
  Node origin_;
  i64 stride_ = 1;
  i64 taken_ = 0;
  bool is_apart_ = false;
};

}  // namespace tinygrad::detail::routines
TINYGRAD_END_COLD
