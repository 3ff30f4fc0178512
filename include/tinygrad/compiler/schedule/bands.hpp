// Runs a chain of kernels band by band, so that each finds in the CPU's caches what the one before has left there.
// A band is a part of the outermost axis, such as one image of a batch. So a depthwise convolution takes its input
// straight from the normalisation before it, and the statistics after it never go to memory for theirs.
//
//   for each band:  for each kernel of the chain:  run it on that band
#pragma once

#include <algorithm>
#include <numeric>

#include "tinygrad/compiler/schedule/stages.hpp"
#include "tinygrad/ir/products.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Neighbouring kernels, each written for the first band. One that names a buffer with fewer elements than that has
/// moves on by as many for each band.
struct Chain {
  int first;
  int count;
  i64 bands;
};

/// Whether each step of `axis` has its own equal slice of the buffer. No access lies outside a buffer, so what holds
/// the first and the last step to their slices holds all of them.
inline bool is_sliced_by(Node access, Node axis) {
  return stride_along(access.address(), axis).value_or(0) * extent_of(axis) == buffer_elements(access.buffer()) &&
         !depends_on(access.mask(), axis);
}

/// How a kernel uses memory as its outermost axis moves.
class Streaming {
 public:
  explicit Streaming(const Kernel& kernel) : accesses(kernel.accesses()), written(kernel.written()) {
    const bool is_plain = kernel.form == Form::map || kernel.form == Form::reduce || kernel.form == Form::contraction;
    if (!is_plain || kernel.outer.empty() || kernel.invariance == Invariance::all || !kernel.limits.empty()) return;
    const Node outermost = kernel.outer[0];
    Rewriter unmoved(kernel.graph());
    Nodes sliced;
    for (const Node access : accesses) {
      const bool is_sliced = is_sliced_by(access, outermost);
      if (is_sliced) unmoved.replace(access, substitute(access, outermost, 0));
      if (!is_sliced || sliced.contains(access.buffer())) continue;
      sliced.push_back(access.buffer());
      sliced_bytes += buffer_bytes(access.buffer());
    }
    for (const Node buffer : kernel.find(Op::buffer)) other_bytes += sliced.contains(buffer) ? 0 : buffer_bytes(buffer);
    for (const Store& store : kernel.stores) {
      if (depends_on(unmoved(store.target), outermost) || depends_on(unmoved(store.value), outermost)) return;
    }
    const Optional<Matmul> matmul = as_matmul(kernel);
    if (!matmul || !kernel.packs_b_apart() || !depends_on(matmul->b, outermost)) axis = outermost;
  }

  Nodes accesses;
  Nodes written;
  Node axis;  ///< nothing unless the bands of this axis differ only in their slices
  i64 sliced_bytes = 0;
  i64 other_bytes = 0;
};

/// Gathers the kernels of one chain, and those that it passes over, which then run after it.
class ChainBuilder {
 public:
  explicit ChainBuilder(i64 cached_bytes) : cached_bytes_(cached_bytes) {}

  /// Returns whether the kernel has joined.
  bool offer(const Kernel& kernel, const Streaming& streaming) {
    const bool joins = gains(streaming) && may_join(kernel, streaming);
    for (const Node access : streaming.accesses) {
      Use& use = (joins ? inside_ : passed_)[buffer_id(access.buffer())];
      use.is_written = use.is_written || streaming.written.contains(access.buffer());
      use.is_sliced = use.is_sliced && joins && is_sliced_by(access, streaming.axis);
    }
    if (!joins) return false;
    most_bands_ = std::gcd(most_bands_, extent_of(streaming.axis));
    largest_bytes_ = std::max(largest_bytes_, streaming.sliced_bytes);
    return true;
  }

  /// The fewest that about fit the caches.
  [[nodiscard]] i64 bands() const {
    i64 count = std::clamp<i64>(ceil_div(2 * largest_bytes_, 3 * cached_bytes_), 2, most_bands_);
    while (most_bands_ % count != 0) ++count;
    return count;
  }

  [[nodiscard]] bool is_sliced_throughout(Node buffer) const { return inside_.at(buffer_id(buffer)).is_sliced; }

 private:
  struct Use {
    bool is_written = false;
    bool is_sliced = true;
  };

  /// It streams more than the caches hold, reads little else again for each band, and shares a stream with the chain.
  [[nodiscard]] bool gains(const Streaming& streaming) const {
    constexpr i64 least_bands = 4;
    constexpr i64 least_ratio = 16;
    constexpr i64 most_excess = 4;
    if (!streaming.axis) return false;
    const i64 bands = std::gcd(most_bands_, extent_of(streaming.axis));
    const i64 bytes = std::max(largest_bytes_, streaming.sliced_bytes);
    if (streaming.sliced_bytes <= cached_bytes_ || streaming.other_bytes * least_ratio > streaming.sliced_bytes ||
        bands < least_bands || bytes / bands > most_excess * cached_bytes_)
      return false;
    return inside_.empty() || any_of(streaming.accesses, [&](Node access) {
             return inside_.contains(buffer_id(access.buffer())) && 2 * buffer_bytes(access.buffer()) > cached_bytes_;
           });
  }

  [[nodiscard]] bool may_join(const Kernel& kernel, const Streaming& streaming) const {
    return all_of(streaming.accesses, [&](Node access) {
      const Node buffer = access.buffer();
      const bool writes = streaming.written.contains(buffer);
      if (const Use* other = passed_.find(buffer_id(buffer)); other != nullptr && (writes || other->is_written))
        return false;
      const Use* const earlier = inside_.find(buffer_id(buffer));
      if (!writes && (earlier == nullptr || !earlier->is_written)) return true;
      // A sum may also read what the first band has left for good, as the pivot of a variance.
      const bool is_in_first_band = kernel.form == Form::reduce && !writes &&
                                    access.address()->bounds.high < buffer_elements(buffer) / extent_of(streaming.axis);
      return (earlier == nullptr || earlier->is_sliced) && (is_sliced_by(access, streaming.axis) || is_in_first_band);
    });
  }

  i64 cached_bytes_;
  i64 most_bands_ = 0;
  i64 largest_bytes_ = 0;
  HashMap<int, Use> inside_;  ///< by the id of a buffer
  HashMap<int, Use> passed_;  ///< likewise
};

/// This comes after buffers are shared. The kernels of a band add the same terms in the same order as the whole ones.
class BandPlanner {
 public:
  /// `kept` are the buffers that outlive a run.
  BandPlanner(Vector<Kernel>& kernels, Buffers& buffers, const Nodes& kept, const Target& target)
      : kernels_(kernels),
        buffers_(buffers),
        users_(buffers.all.size()),
        cached_bytes_(4 * target.l2_bytes * target.compute_units) {
    for (const Node buffer : kept) ++users_[buffer_id(buffer)];
    for (const Kernel& kernel : kernels) {
      for (const Node buffer : kernel.find(Op::buffer)) ++users_[buffer_id(buffer)];
      next_shared_b_ = std::max(next_shared_b_, kernel.shared_b + 1);
    }
  }

  Vector<Chain> plan() && {
    Vector<Chain> chains;
    for (int first = 0; first < kernels_.size(); ++first) {
      if (const Optional<Chain> chain = chain_from(first)) first += chains.push_back(*chain).count - 1;
    }
    return chains;
  }

 private:
  Optional<Chain> chain_from(int first) {
    constexpr int most_passed = 8;
    const auto is_large = [&](Node buffer) { return 2 * buffer_bytes(buffer) > cached_bytes_; };
    if (!any_of(kernels_[first].find(Op::buffer), is_large)) return std::nullopt;
    ChainBuilder builder(cached_bytes_);
    Vector<Kernel> members;
    Vector<Kernel> passed;
    for (const Kernel& kernel : Span<const Kernel>(kernels_).from(first)) {
      if (passed.size() == most_passed || kernel.form == Form::collective) break;
      (builder.offer(kernel, Streaming(kernel)) ? members : passed).push_back(kernel);
      if (members.empty()) break;
    }
    if (members.size() < 2) return std::nullopt;

    const Chain chain{first, members.size(), builder.bands()};
    const HashMap<int, Node> slices = slices_for(members, builder, chain.bands);
    for (Kernel& member : members) {
      const Kernel whole = std::exchange(member, first_band_of(member, slices, chain.bands));
      if (!is_tiled_alike(whole, member)) return std::nullopt;
    }
    for (const Vector<Kernel>* list : {&members, &passed}) {
      for (const Kernel& kernel : *list) kernels_[first++] = kernel;
    }
    return chain;
  }

  /// By the id of each buffer. One that only the chain uses shrinks to a band, and so never leaves the caches.
  HashMap<int, Node> slices_for(const Vector<Kernel>& members, const ChainBuilder& builder, i64 bands) {
    HashMap<int, int> uses;
    HashMap<int, Node> slices;
    for (const Kernel& member : members) {
      for (const Node buffer : member.find(Op::buffer)) {
        const int id = buffer_id(buffer);
        const i64 elements = buffer_elements(buffer) / bands;
        const bool is_private = ++uses[id] == users_[id] && builder.is_sliced_throughout(buffer);
        slices[id] = is_private ? buffers_.add(buffer.dtype(), elements)
                                : make_buffer(buffer.graph(), id, buffer.dtype(), elements);
      }
    }
    users_.resize(buffers_.all.size());
    return slices;
  }

  Kernel first_band_of(Kernel kernel, const HashMap<int, Node>& slices, i64 bands) {
    const Node whole = kernel.outer[0];
    const Optional<Matmul> matmul = as_matmul(kernel);
    if (matmul && kernel.shared_b < 0 && !depends_on(matmul->b, whole) && !is_recomputed(matmul->b) &&
        !find_in(matmul->b, Op::load).empty())
      kernel.shared_b = next_shared_b_++;
    Rewriter sliced(kernel.graph(), [&](Node node) {
      if (node->op != Op::load || !is_sliced_by(node, whole)) return node;
      return load(slices.at(buffer_id(node.buffer())), node.address(), node.mask());
    });
    kernel.rewrite(sliced);
    kernel.outer[0] = make_axis(kernel.graph(), axis_id(whole), extent_of(whole) / bands);
    kernel.rewrite(Rewriter(kernel.graph()).replace(whole, kernel.outer[0]));
    kernel.outer.erase_if(is_constant);
    kernel.is_band = true;
    return kernel;
  }

  /// Otherwise the number of threads, which sizes the bands, could change the order of a sum.
  static bool is_tiled_alike(const Kernel& whole, const Kernel& band) {
    return !as_matmul(whole) == !as_matmul(band) && !as_stencil(whole) == !as_stencil(band) &&
           runs_along_inner(whole) == runs_along_inner(band);
  }

  Vector<Kernel>& kernels_;
  Buffers& buffers_;
  Vector<int> users_;  ///< by the id of a buffer
  i64 cached_bytes_;   ///< a modest share of the last cache, whose size a virtual machine does not tell
  int next_shared_b_ = 0;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
