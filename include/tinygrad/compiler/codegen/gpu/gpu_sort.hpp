// The GPU tiling of a sort, by merging.
#pragma once

#include "tinygrad/compiler/codegen/gpu/writer.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A launch for each round, and a thread for each element, which finds its own place: at first by counting the smaller
/// keys of a short run, and then by a binary search of the run that its own merges with.
class SortTiler {
 public:
  explicit SortTiler(const GpuJob& job)
      : job_(job),
        graph_(job.kernel.graph()),
        store_(job.kernel.stores[0]),
        length_(volume(job.kernel.inner)),
        elements_(volume(job.kernel.axes())),
        key_type_(store_.value[0].dtype()) {
    const DType word = bytes_of(key_type_) == 8 ? DType::i64 : DType::i32;
    workspace_ = add_workspace(job.program, graph_, word, 4 * elements_);
  }

  void emit() {
    emit_round([&](ThreadWriter& writer, const Element& element) {
      const Node key = element.row.with(job_.kernel.inner[0], element.place)(store_.value[0]);
      writer.store(moved(element, element.place, key, cast(element.place, DType::i32)));
    });
    emit_round([&](ThreadWriter& writer, const Element& element) {
      move(writer, element, counted_place(writer, element), counted_run);
    });
    for (i64 run = counted_run; run < length_; run *= 2) {
      emit_round([&](ThreadWriter& writer, const Element& element) {
        move(writer, element, merged_place(writer, element, run), 2 * run);
      });
    }
  }

 private:
  static constexpr i64 counted_run = 128;

  struct Element {
    Point row;
    Node row_start;
    Node place;  ///< in the row
    Node row_end;
  };

  void emit_round(FunctionRef<void(ThreadWriter&, const Element&)> body) {
    constexpr int threads = 64;
    ThreadWriter writer(graph_, text_of(job_.name, "_round", round_), job_.target);
    const Node task = writer.task(ceil_div(elements_, threads));
    const Node flat = task * threads + writer.thread(threads);
    const Kernel& kernel = job_.kernel;
    const Element element{Point().with_flat(kernel.outer, flat / length_), flat / length_ * length_, flat % length_,
                          writer.hold_index(kernel.end_of(kernel.inner[0]))};
    writer.when((flat < elements_) & element.row(kernel.is_live(kernel.outer)) & (element.place < element.row_end));
    body(writer, element);
    writer.finish(job_.program);
    ++round_;
  }

  /// Rounds write their keys (part 0) and positions (part 1) to the two halves of the workspace in turn.
  [[nodiscard]] Node word(int round, int part, const Element& element, Node place, Node mask = {}) const {
    return load(workspace_, element.row_start + place + (round % 2 * 2 + part) * elements_, mask);
  }

  [[nodiscard]] Node key_at(const Element& element, Node place, Node mask = {}) const {
    return cast(word(round_ - 1, 0, element, place, mask), key_type_);
  }

  [[nodiscard]] Vector<Store> moved(const Element& element, Node place, Node key, Node position) const {
    return {{word(round_, 0, element, place), cast(key, workspace_.dtype())},
            {word(round_, 1, element, place), cast(position, workspace_.dtype())}};
  }

  /// Afterwards, runs of `sorted` elements are in order.
  void move(ThreadWriter& writer, const Element& element, Node place, i64 sorted) const {
    const Node position = cast(word(round_ - 1, 1, element, element.place), DType::i32);
    if (sorted < length_) return writer.store(moved(element, place, key_at(element, element.place), position));
    writer.store({{element.row.with(job_.kernel.inner[0], place)(store_.target), position}});
  }

  Node counted_place(ThreadWriter& writer, const Element& element) const {
    const Node run = element.place / counted_run;
    const Node own = writer.hold({key_at(element, element.place)})[0];
    const Node place = writer.declare({run * counted_run}, {0, length_})[0];
    const FunctionBuilder::Nest nest(writer);
    const Node other = writer.loop_piece(run, counted_run, element.row_end);
    const Node key = key_at(element, other);
    writer.store({{place, select((key < own) | (equal(key, own) & (other < element.place)), place + 1, place)}});
    return place;
  }

  /// Equal keys of the left run go first, which keeps the sort stable.
  Node merged_place(ThreadWriter& writer, const Element& element, i64 run) const {
    const Node pair = element.place / (2 * run) * (2 * run);
    const Node side = element.place / run % 2;
    const Node own = writer.hold({key_at(element, element.place)})[0];
    const Node ahead = writer.declare({writer.index(0)}, {0, 2 * run})[0];
    for (i64 stride = run; stride > 0; stride /= 2) {
      const Node probe = pair + run - side * run + ahead + (stride - 1);
      const Node exists = (ahead + stride <= run) & (probe < element.row_end);
      const Node key = key_at(element, probe, exists);
      writer.store(
          {{ahead, select(exists & ((key < own) | (equal(key, own) & equal(side, 1))), ahead + stride, ahead)}});
    }
    return pair + element.place % run + ahead;
  }

  const GpuJob& job_;
  Graph& graph_;
  const Store& store_;
  i64 length_;
  i64 elements_;
  DType key_type_;
  Node workspace_;
  int round_ = 0;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
