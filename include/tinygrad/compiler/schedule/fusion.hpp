// Merges stages into kernels with several outputs. A stage joins a kernel if its loops can be laid over the kernel's
// so that it reads the kernel's results only where they are made. That one test gives epilogues, sibling sums,
// row-resident chains such as softmax, and one-pass optimizers.
#pragma once

#include <algorithm>

#include "tinygrad/base/target.hpp"
#include "tinygrad/compiler/schedule/stages.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Whether one task can keep a point's inner loop in cache, and sum it without losing precision.
inline bool rows_stay_resident(const Kernel& kernel) {
  return volume(kernel.inner) <= (runs_along_inner(kernel) ? 65536 : 64);
}

class Fuser {
 public:
  explicit Fuser(const Target& target) : target_(target) {}

  /// Stages come in program order. Each may join only a kernel at or after everything that it waits for, so no cycle
  /// can form, and only two are tried, so the time is linear.
  void add(Stage stage) {
    const Nodes loads = stage.kernel.find(Op::load);
    int earliest = stage.overwrites ? users_of(stage.overwrites).last_reader : -1;
    for (const Node access : loads) earliest = std::max(earliest, users_of(access.buffer()).last_writer);

    const Node largest = leading_load(loads, 0);
    const bool attends = stage.kernel.form == Form::attention;
    const int sibling = attends ? last_attention_ : largest ? users_of(largest.buffer()).last_reader : -1;
    int home = -1;
    for (const int candidate : {earliest, sibling}) {
      if (home < 0 && candidate >= std::max(earliest, 0) && join(kernels_[candidate], stage)) home = candidate;
    }
    const Node written = stage.kernel.stores[0].buffer();
    if (home < 0) {
      home = kernels_.size();
      kernels_.push_back(std::move(stage));
    } else {
      kernels_[home].tensors.push_back(stage.tensors[0]);
    }
    if (attends) last_attention_ = home;
    users_of(written).last_writer = home;
    for (const Node access : loads)
      users_of(access.buffer()).last_reader = std::max(users_of(access.buffer()).last_reader, home);
  }

  Vector<Stage> finish() && { return std::move(kernels_); }

 private:
  struct Users {
    int last_writer = -1;
    int last_reader = -1;
  };

  Users& users_of(Node buffer) {
    users_.resize(std::max(users_.size(), buffer_id(buffer) + 1));
    return users_[buffer_id(buffer)];
  }

  bool join(Stage& host, const Stage& guest) const {
    if (guest.kernel.form == Form::attention)
      return host.region == guest.region && join_attention(host.kernel, guest.kernel);
    if (host.closed || guest.closed || host.region != guest.region || !guest.strides.empty()) return false;
    if (host.kernel.form == Form::scan && (target_.is_gpu() || guest.kernel.form != Form::map)) return false;
    if (guest.kernel.form == Form::map) return join_map(host.kernel, guest.kernel);
    const bool can_reduce = !multiplies(host.kernel.form) && host.strides.empty();
    return guest.kernel.form == Form::reduce && can_reduce && join_reduce(host.kernel, guest.kernel);
  }

  /// All three gradients together take five products, and a task for each head. With fewer heads than threads, that of
  /// the queries gets a kernel of its own: that takes seven products, but tasks can then share a head. On a GPU
  /// it always does, and the other two share a kernel only while their sums fit in the registers.
  bool join_attention(Kernel& host, const Kernel& guest) const {
    const Node result = guest.stores[0].value;
    if (host.form != Form::attention || host.stores[0].value->operands != result->operands) return false;
    const Attention own(host);
    const Attention other(guest);
    if (own.causality != other.causality || own.operand_type != other.operand_type) return false;
    if (!skip_alike(host.limits, guest.limits)) return false;
    if (target_of(host, attention_result_of(result))) return false;
    const bool has_queries =
        target_of(host, AttentionResult::query_gradient) || target_of(guest, AttentionResult::query_gradient);
    if (has_queries && (target_.is_gpu() || volume(host.outer) < target_.compute_units)) return false;
    constexpr i64 most_gpu_channels = 256;
    const bool is_wide = extent_of(own.channel) + extent_of(own.value_channel) > most_gpu_channels;
    if (target_.is_gpu() && gives_gradients(host) && is_wide) return false;
    host.stores.append(guest.stores);
    return true;
  }

  /// `guest` with its axes replaced so that its dense address `own` becomes `wanted`. For a guest that runs over
  /// i < 12 with `own` = i, and a host that stores to `wanted` = 4 * row + column, i becomes 4 * row + column.
  static Kernel laid_over(Kernel guest, Node own, Node wanted) {
    Ints shape;
    Ints strides;
    const Nodes axes = guest.axes();
    for (const Node axis : axes) {
      shape.push_back(extent_of(axis));
      strides.push_back(Sum(own).factor_of(axis));
    }
    const Nodes coordinates = delinearize(wanted, shape, strides);
    Rewriter rewriter(guest.graph());
    for (int i = 0; i < axes.size(); ++i) rewriter.replace(axes[i], coordinates[i]);
    guest.rewrite(rewriter);
    return guest;
  }

  /// Otherwise one of two stages would skip points that the other needs.
  static bool skip_alike(const Limits& a, const Limits& b) {
    return a.size() == b.size() && all_of(a, [&](const Limit& limit) { return b.contains(limit); });
  }

  /// A map runs once for each outer point or, except after a contraction, once for each point. A scan has
  /// results only for each point.
  bool join_map(Kernel& host, const Kernel& guest) const {
    const bool per_row = host.form != Form::scan && volume(guest.outer) == volume(host.outer);
    if (!per_row && (multiplies(host.form) || volume(guest.outer) != volume(host.axes()))) return false;
    const Limits limits = host.limits_on(per_row ? host.outer : host.axes());
    if (limits.size() != guest.limits.size()) return false;
    Nodes tried;
    for (const Node access : host.accesses()) {
      if (tried.contains(access.address()) || !is_dense(access.address(), per_row ? host.outer : host.axes())) continue;
      tried.push_back(access.address());
      const Kernel laid = laid_over(guest, guest.stores[0].address(), access.address());
      if (skip_alike(limits, laid.limits) && adopt(host, host, laid.stores[0])) return true;
    }
    return false;
  }

  bool join_reduce(Kernel& host, const Kernel& guest) const {
    if (volume(guest.axes()) != volume(host.axes()) || guest.limits.size() != host.limits.size()) return false;
    const auto shared = [&](Node axis) { return host.axes().contains(axis); };
    const Nodes own_axes = guest.axes();
    if (all_of(own_axes, shared) && adopt_reduction(host, guest)) return true;
    const Node own = leading_load(guest.find(Op::load), axis_set(own_axes));
    if (!own || !is_dense(own.address(), own_axes)) return false;
    for (const Node access : host.accesses()) {
      if (access.buffer() != own.buffer() || !is_dense(access.address(), host.axes())) continue;
      return adopt_reduction(host, laid_over(guest, own.address(), access.address()));
    }
    return false;
  }

  /// The axes that the result does not depend on must be the host's inner axes. A map takes them on.
  bool adopt_reduction(Kernel& host, const Kernel& guest) const {
    if (!skip_alike(host.limits, guest.limits)) return false;
    const Store& store = guest.stores[0];
    Kernel regrouped{Form::reduce, {}, {}, host.stores, host.limits};
    for (const Node axis : host.axes()) {
      Nodes& loops = depends_on(store.target, axis) ? regrouped.outer : regrouped.inner;
      loops.push_back(axis);
    }
    if (!is_dense(store.address(), regrouped.outer)) return false;
    if (host.form == Form::reduce && axis_set(regrouped.inner) != axis_set(host.inner)) return false;
    return adopt(host, regrouped, store);
  }

  /// Replaces `host` by `merged` with `store` added, if that is right and saves memory traffic.
  bool adopt(Kernel& host, Kernel merged, Store store) const {
    const Nodes accesses = merged.accesses();
    bool saves = merged.axes().empty();
    bool legal = true;
    Rewriter forward(merged.graph(), [&](Node node) {
      if (node->op != Op::load) return node;
      for (const Store& earlier : merged.stores) {
        if (earlier.buffer() != node.buffer()) continue;
        legal = legal && earlier.address() == node.address();
        saves = true;
        return select(node.mask(), earlier.value, 0);
      }
      saves = saves || (accesses.contains(node) && node.address()->axes == axis_set(merged.axes()));
      return node;
    });
    merged.stores.push_back({store.target, forward(store.value)});
    if (!legal || !saves || !fits(merged)) return false;
    if (pass_count(merged) > 1 && !rows_stay_resident(merged)) return false;
    host = std::move(merged);
    return true;
  }

  /// Larger kernels compile slowly and run out of registers. An epilogue is compiled once for each shape of tile.
  [[nodiscard]] bool fits(const Kernel& kernel) const {
    constexpr int most_nodes = 500;
    constexpr int spare_buffers = 2;  // for numbers and a workspace
    const int most_work = multiplies(kernel.form) ? 120 : 600;
    const Nodes nodes = kernel.nodes();
    int work = 0;
    int buffers = 0;
    for (const Node node : nodes) {
      work += info(node->op).work;
      buffers += node->op == Op::buffer ? 1 : 0;
    }
    return nodes.size() <= most_nodes && work <= most_work && buffers + spare_buffers <= target_.max_buffers;
  }

  const Target& target_;
  Vector<Stage> kernels_;
  Vector<Users> users_;
  int last_attention_ = -1;
};

/// Small maps of the inputs alone, such as an optimizer's step count, go first, so that nothing has to wait for them.
inline Vector<Stage> fuse(Vector<Stage> stages, const Buffers& buffers, int inputs, const Target& target) {
  constexpr i64 small = 4096;
  Vector<bool> ready(buffers.all.size());
  for (int input = 0; input < inputs; ++input) ready[input] = true;
  Fuser fuser(target);
  Vector<Stage*> later;
  for (Stage& stage : stages) {
    bool early = stage.kernel.form == Form::map && !stage.closed && volume(stage.kernel.outer) <= small;
    for (const Node access : early ? stage.kernel.find(Op::load) : Nodes{})
      early = early && ready[buffer_id(access.buffer())];
    ready[buffer_id(stage.kernel.stores[0].buffer())] = early;
    if (early) {
      fuser.add(std::move(stage));
    } else {
      later.push_back(&stage);
    }
  }
  for (Stage* stage : later) fuser.add(std::move(*stage));
  return std::move(fuser).finish();
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
