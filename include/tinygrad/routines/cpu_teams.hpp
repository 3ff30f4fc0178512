// Routines on a CPU: an item in each lane, or one item with vectors along its rows.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/cpu/lane_groups.hpp"
#include "tinygrad/routines/team.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::routines {

/// Every value is a vector, with a lane for each of `width` items. With one lane it is plain loops.
class LaneTeam : public Team {
 public:
  LaneTeam(const RoutineJob& job, int width)
      : Team(job.kernel),
        program_(job.program),
        builder_(graph(), "run"),
        width_(width),
        lanes_(graph(), width, width) {
    constexpr i64 least_task_elements = 4096;
    const i64 groups = ceil_div(items_, width);
    const i64 groups_in_task = ceil_div(least_task_elements, width * operand(0).rows() * operand(0).columns());
    const Node task = start_tasks(builder_, kernel_, ceil_div(groups, groups_in_task));
    const Node first = builder_.loop_piece(task, groups_in_task, groups) * width;
    builder_.when(kernel_.has_live_point(kernel_.outer, first, width));
    // Lanes beyond the batch repeat its last item.
    position_ = minimum(first + lanes_.lane(), items_ - 1);
    item_ = item_at(position_);
  }

  void run(Algorithm algorithm) {
    algorithm(*this);
    builder_.finish(program_);
  }

  Matrix matrix(i64 rows, i64 columns) override {
    const Node buffer = add_scratch(program_, graph(), dtype(), rows * columns * width_);
    return {buffer, lanes_.lane(), rows, columns, columns * width_, width_};
  }

  void read(int position, const Matrix& into) override {
    const MatrixInTensor source = operand(position);
    if (!gains_from_transposing(source, source.rows() * source.columns())) return Team::read(position, into);
    for_each_square(source.rows() * source.columns(), [&](Node first, Lanes& along, i64 count) {
      Nodes vectors;
      for (int lane = 0; lane < width_; ++lane)
        vectors.push_back(along.vector(source.at(item_in(lane), first + along.lane())));
      vectors = transposed(vectors);
      Stores stores;
      for (i64 i = 0; i < count; ++i) {
        const Node place = into((first + i) / source.columns(), (first + i) % source.columns());
        stores.push_back({place, extract(vectors[i], lanes_.lane())});
      }
      set(stores);
    });
  }

  void write(i64 start, i64 rows, i64 columns, Element value) override {
    const Node address = result().at(item_, index(start)).address();
    if (width_ > 1 && columns == 2 && result().columns() == 2 && stride_along(address, lanes_.lane()) == 2)
      return write_pairs(start, rows, value);
    if (!gains_from_transposing(result(), rows * columns)) return Team::write(start, rows, columns, value);
    for_each_square(rows * columns, [&](Node first, Lanes& along, i64 count) {
      Nodes vectors;
      for (i64 i = 0; i < width_; ++i) {
        const Node position = first + std::min(i, count - 1);
        vectors.push_back(lanes_.vector(value(position / columns, position % columns)));
      }
      vectors = transposed(vectors);
      Stores stores;
      for (int lane = 0; lane < width_; ++lane)
        stores.push_back(
            {result().at(item_in(lane), first + along.lane() + start), extract(vectors[lane], along.lane())});
      along.store(builder_, stores);
    });
  }

  Node hold(Node value) override { return extract(builder_.declare({lanes_.vector(value)})[0], lanes_.lane()); }

  void set(const Stores& stores) override {
    Stores writes;
    for (const auto& [target, value] : stores) {
      if (target->op == Op::load) {
        lanes_.append_writes(writes, {{target, value}});
      } else {
        writes.push_back({width_ > 1 ? target[0] : target, lanes_.vector(value)});
      }
    }
    detail::write(builder_, writes);
  }

 protected:
  [[nodiscard]] Graph& graph() const { return kernel_.graph(); }
  FunctionBuilder& builder() override { return builder_; }

  Node for_any_item(Node condition) override {
    return across_lanes(Op::max, lanes_.vector(cast(condition, DType::i32))) > 0;
  }

 private:
  [[nodiscard]] Point item_in(int lane) const { return item_at(lanes_.at_lane(position_, lane)); }

  /// Whether an item's elements lie closer to each other than to those of the next item.
  [[nodiscard]] bool gains_from_transposing(const MatrixInTensor& tensor, i64 elements) const {
    if (width_ == 1 || 2 * elements < width_) return false;
    const Node leader = leading_load(find_in(tensor.element, Op::load), kernel_.outer.back()->axes);
    const Node along = tensor.columns() > 2 || tensor.rows() == 1 ? tensor.column : tensor.row;
    return leader && mean_stride(leader.address(), along) < mean_stride(leader.address(), kernel_.outer.back());
  }

  /// Goes through `elements` positions a vector at a time.
  void for_each_square(i64 elements, FunctionRef<void(Node first, Lanes& along, i64 count)> body) {
    const i64 rest = elements % width_;
    Lanes whole(graph(), width_, width_);
    if (elements >= width_) in_order(0, elements / width_, [&](Node square) { body(square * width_, whole, width_); });
    if (rest == 0) return;
    Lanes partial(graph(), width_, rest);
    body(index(elements - rest), partial, rest);
  }

  /// For a result in which the two columns of neighbouring items alternate, as complex numbers do.
  void write_pairs(i64 start, i64 rows, Element value) {
    each(0, rows, [&](Node row) {
      const Nodes parts{lanes_.vector(value(row, index(0))), lanes_.vector(value(row, index(1)))};
      const Node first = result().at(item_in(0), row * 2 + start);
      Stores stores;
      for (const int half : {0, width_}) {
        Attributes places;
        for (int place = half; place < half + width_; ++place) places.push_back(place / 2 + place % 2 * width_);
        stores.push_back({load(first.buffer(), first.address() + half + lanes_.lane()),
                          extract(graph().make(Op::shuffle, parts[0]->type, parts, places), lanes_.lane())});
      }
      return stores;
    });
  }

  LoopProgram& program_;
  FunctionBuilder builder_;
  int width_;
  Lanes lanes_;
  Node position_;  ///< of each lane's item in the batch
};

/// For few items, or large ones.
class RowTeam final : public LaneTeam {
 public:
  explicit RowTeam(const RoutineJob& job) : LaneTeam(job, 1), width_(job.lanes), along_(graph(), width_, width_) {}

  [[nodiscard]] bool has_vectors_in_loops() const override { return true; }

  void each(const Operand& begin, const Operand& end, FunctionRef<Stores(Node)> step) override {
    const Node rest = in_vectors(begin, end, [&](Node i) { along_.store(builder(), step(i)); });
    Team::each(rest, end, step);
  }

  Nodes totals(Op combiner, const Operand& begin, const Operand& end, FunctionRef<Nodes(Node)> terms) override {
    const Nodes vectors = builder().declare(Nodes(terms(index(begin)).size(), along_.vector(number(0))));
    const Node rest = in_vectors(begin, end, [&](Node i) {
      Nodes next = terms(i);
      for (int j = 0; j < next.size(); ++j)
        next[j] = along_.vector(with_term(combiner, extract(vectors[j], along_.lane()), next[j]));
      builder().assign(vectors, next);
    });
    Nodes sums;
    for (const Node vector : vectors) sums.push_back(hold(across_lanes(combiner, vector)));
    accumulate(combiner, sums, rest, end, terms);
    return sums;
  }

 private:
  /// Returns the first step that the whole vectors leave.
  Node in_vectors(const Operand& begin, const Operand& end, FunctionRef<void(Node)> step) {
    const Node count = (index(end) - index(begin)) / width_;
    if (count->bounds.high > 0) in_order(0, count, [&](Node i) { step(index(begin) + i * width_ + along_.lane()); });
    return index(begin) + count * width_;
  }

  int width_;
  Lanes along_;
};

}  // namespace tinygrad::detail::routines
TINYGRAD_END_COLD
