// Brings the blocks of one operand of a product into shared memory. Threads read along whichever axis the operand lies.
#pragma once

#include "tinygrad/compiler/codegen/gpu/products/gpu_blocking.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class StagedOperand {
 public:
  /// The group's part of the operand: `side` positions of `axes` from `first` on, in the batch `batch`.
  struct Part {
    Node value;
    Point batch;
    Nodes axes;
    Node first;
    int side;
  };

  /// One thread's elements of a block.
  struct Share {
    Vector<Point> points;
    Nodes has_depth;  ///< whether each lies within the inner axes
    Nodes places;     ///< within a stage
    Nodes bytes;      ///< of each one's run, from it on, that lie within the inner axes
  };

  StagedOperand(const GpuJob& job, const Blocking& blocking, ThreadWriter& writer, Node thread, Part part)
      : inner_(job.kernel.inner), blocking_(blocking), writer_(writer), thread_(thread), part_(std::move(part)) {
    if (is_narrow_float(blocking.staged)) part_.value = narrowed(part_.value, blocking.staged);
    const Node leader = leading_load(find_in(part_.value, Op::load), 0);
    const auto stride = [&](Node axis) {
      return depends_on(leader, axis) ? mean_stride(leader.address(), axis) : infinity;
    };
    lies_along_depth_ = leader && stride(inner_.back()) < stride(part_.axes.back());
    const Node along = lies_along_depth_ ? inner_.back() : part_.axes.back();
    if (lies_along(part_.value, along)) {
      run_ = std::min({widest_access(blocking.staged), line(), part_.side * blocking.depth / blocking.threads()});
      run_ = std::max(run_, 1);
      // The last run of a padded line may be read whole, as no buffer ends within an aligned vector.
      const bool is_only_axis = (lies_along_depth_ ? inner_ : part_.axes).size() == 1;
      const auto is_aligned = [&](Node access) {
        return !depends_on(access, along) || is_aligned_along(access, along, run_);
      };
      reads_past_lines_ =
          extent_of(along) % run_ != 0 && is_only_axis && all_of(find_in(part_.value, Op::load), is_aligned);
      while (!reads_past_lines_ && extent_of(along) % run_ != 0) run_ /= 2;
    }
  }

  void allocate(LoopProgram& program, int stages) {
    buffer_ = add_scratch(program, writer_.graph(), blocking_.staged, i64{stages} * stage_elements());
  }

  /// The block in shared memory.
  [[nodiscard]] Factor in(Node stage) const {
    return {[this, stage](Node position, Node depth) {
              return load(buffer_, stage * stage_elements() + place_of(position, depth));
            },
            lies_along_depth_};
  }

  /// Starts to read a block into registers. What is computed from them waits for `put`, so that nothing stalls here.
  Share fetch(Node block) {
    Share share = share_of(block);
    share.points = writer_.with_loads_held(share.points, find_in(part_.value, Op::load));
    return share;
  }

  void put(const Share& share, Node stage) {
    const FunctionBuilder::Nest nest(writer_);
    writer_.when(has_share());
    // Both operands are zero past the end, as zero times a stray infinity would not be.
    const bool is_masked = part_.value->op == Op::load && !reads_past_lines_;
    Vector<Store> stores;
    for (int i = 0; i < share.points.size(); ++i) {
      const Node value = share.points[i](part_.value);
      stores.push_back({load(buffer_, stage * stage_elements() + share.places[i]),
                        is_masked ? value : select(share.has_depth[i], value, 0)});
    }
    writer_.store(stores);
  }

  /// Whether `copy` can bring all of `blocks` blocks in, without passing through registers.
  [[nodiscard]] bool can_be_copied(i64 blocks) const {
    const Node any_block = make_axis(writer_.graph(), FunctionBuilder::lane_axis_id, blocks);
    return run_ == widest_access(blocking_.staged) && !sources(share_of(any_block)).empty();
  }

  void copy(Node block, Node stage) {
    const FunctionBuilder::Nest nest(writer_);
    writer_.when(has_share());
    const Share share = share_of(block);
    const Nodes wholes = sources(share);
    if (wholes.empty()) return put(share, stage);  // Some of this one block is known to be padding.
    for (int i = 0; i < wholes.size(); ++i)
      writer_.copy(load(buffer_, stage * stage_elements() + share.places[i * run_]), wholes[i], share.bytes[i * run_]);
  }

 private:
  [[nodiscard]] int line() const { return lies_along_depth_ ? blocking_.depth : part_.side; }
  [[nodiscard]] int stage_elements() const { return blocking_.stage_elements(part_.side, lies_along_depth_); }
  [[nodiscard]] int runs() const { return part_.side * blocking_.depth / run_; }
  [[nodiscard]] Node has_share() const { return thread_ < runs(); }

  /// Matrix units take a block as it lies. Threads that multiply want each depth's positions together.
  [[nodiscard]] Node place_of(Node position, Node depth) const {
    const int pitch = blocking_.pitch(part_.side, lies_along_depth_);
    const bool depth_is_last = lies_along_depth_ && blocking_.units != MatrixUnits::none;
    return depth_is_last ? position * pitch + depth : depth * pitch + position;
  }

  [[nodiscard]] Share share_of(Node block) const {
    Share share;
    for (int first = 0; first < runs(); first += blocking_.threads()) {
      Node is_inside;
      for (int lane = 0; lane < run_; ++lane) {
        const Node element = (thread_ + first) * run_ + lane;
        const Node position = lies_along_depth_ ? element / line() : element % line();
        const Node depth = lies_along_depth_ ? element % line() : element / line();
        const Node k = block * blocking_.depth + depth;
        share.has_depth.push_back(k < volume(inner_));
        share.places.push_back(place_of(position, depth));
        const bool ends_ragged = reads_past_lines_ && lies_along_depth_;
        share.bytes.push_back(ends_ragged ? minimum(k * -1 + volume(inner_), run_) * bytes_of(blocking_.staged)
                                          : writer_.index(access_bytes));
        if (lane == 0 || !reads_past_lines_)
          is_inside = has_share() & (part_.first + position < volume(part_.axes)) & share.has_depth.back();
        share.points.push_back(
            part_.batch.with_flat(part_.axes, part_.first + position).with_flat(inner_, k).only_if(is_inside));
      }
    }
    return share;
  }

  [[nodiscard]] Nodes sources(const Share& share) const {
    const Node value = as_masked_load(part_.value);
    if (value->op != Op::load || !lies_along(value, lies_along_depth_ ? inner_.back() : part_.axes.back())) return {};
    Nodes values;
    for (const Point& point : share.points) values.push_back(point(value));
    return writer_.as_copied_loads(values);
  }

  const Nodes& inner_;
  const Blocking& blocking_;
  ThreadWriter& writer_;
  Node thread_;
  Part part_;
  bool lies_along_depth_ = false;
  bool reads_past_lines_ = false;
  int run_ = 1;  ///< neighbouring elements that one thread reads
  Node buffer_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
