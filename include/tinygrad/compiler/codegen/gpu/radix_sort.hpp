// A stable sort of small keys, in work that is proportional to their number, without atomics. Each pass orders them by
// the next six bits, in two launches:
//
//   count:  each thread counts the digits of its run of keys; the group stores its total for each digit
//   move:   the same counts and those totals tell each thread where its keys of each digit start
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "tinygrad/compiler/codegen/gpu/writer.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Sorts along the inner axis of a kernel, up to its limit, for each point of the outer axes that the key moves with.
class RadixSort {
 public:
  static constexpr int threads = 64;

  /// `key` is an index that is not negative.
  RadixSort(const GpuJob& job, Node key)
      : job_(job),
        key_(key),
        rows_(job.kernel.outer),
        length_(volume(job.kernel.inner)),
        passes_(static_cast<int>(ceil_div(64 - std::countl_zero(static_cast<u64>(key->bounds.high) | 1), digit_bits))) {
    rows_.erase_if([&](Node axis) { return !depends_on(key, axis); });
    // Each thread reads a total of each group in its row, so the groups are no more than a few times its keys.
    const auto balanced = static_cast<i64>(std::sqrt(static_cast<double>(length_) / 16));
    const i64 wanted = std::clamp<i64>(balanced, 1, ceil_div(16 * i64{job.target.compute_units}, volume(rows_)));
    constexpr i64 longest_run = 1016;  // A group's counts then fit in 16 bits.
    run_ = std::min(round_up(ceil_div(length_, wanted * threads), batch), longest_run);
    groups_ = ceil_div(length_, run_ * threads);
  }

  /// Of the workspace, from its start on.
  [[nodiscard]] i64 words() const { return volume(rows_) * (4 * length_ + groups_ * digits); }

  void emit(Node workspace) {
    workspace_ = workspace;
    Graph& graph = workspace.graph();
    counts_ = add_scratch(job_.program, graph, DType::u16, i64{digits} * pitch);
    totals_ = add_scratch(job_.program, graph, workspace.dtype(), digits);
    starts_ = add_scratch(job_.program, graph, workspace.dtype(), digits);
    for (int pass = 0; pass < passes_; ++pass) {
      Launch(*this, pass, "_count").store_totals();
      Launch(*this, pass, "_move").move();
    }
  }

  /// The key at `place` in the sorted row of the outer `point`.
  [[nodiscard]] Node key_at(const Point& point, Node place, Node mask = {}) const {
    return word(passes_ - 1, Part::key, point, place, mask);
  }

  /// Where on the inner axis that key came from.
  [[nodiscard]] Node origin_at(const Point& point, Node place) const {
    return as_index(word(passes_ - 1, Part::origin, point, place, {}), length_);
  }

 private:
  static constexpr int digit_bits = 6;
  static constexpr int digits = 1 << digit_bits;  // Each thread stands for one where counts are added up.
  static constexpr int pitch = threads + 2;
  static constexpr int batch = 8;  // keys that are read together

  enum class Part : std::uint8_t { key, origin };

  /// Passes write to two halves in turn.
  [[nodiscard]] Node word(int pass, Part part, const Point& point, Node place, Node mask) const {
    const i64 region = pass % 2 * 2 + static_cast<int>(part);
    return load(workspace_, (row_of(point) + region * volume(rows_)) * length_ + place, mask);
  }

  [[nodiscard]] Node row_of(const Point& point) const { return point(flat_index(key_.graph(), rows_)); }

  /// What one thread does in one launch. It starts by counting.
  class Launch {
   public:
    Launch(const RadixSort& sort, int pass, const char* step)
        : sort_(sort), pass_(pass), writer_(sort.key_.graph(), text_of(sort.job_.name, step, pass), sort.job_.target) {
      const Kernel& kernel = sort.job_.kernel;
      const Node task = writer_.task(volume(sort.rows_) * sort.groups_);
      thread_ = writer_.thread(threads);
      group_ = task % sort.groups_;
      row_ = Point().with_flat(sort.rows_, task / sort.groups_);
      end_ = writer_.hold_index(kernel.live_span(kernel.inner));
      writer_.when(row_(kernel.is_live(sort.rows_)) & (group_ * (threads * sort.run_) < end_));
      {
        const FunctionBuilder::Nest nest(writer_);
        const Node place = count(writer_.loop(digits), thread_);
        writer_.store({{place, constant_like(place, 0)}});
      }
      for_each_key([&](Node digit, Node /*key*/, Node /*origin*/) {
        writer_.store({{count(digit, thread_), count(digit, thread_) + 1}});
      });
      writer_.barrier();
    }

    void store_totals() {
      writer_.store({{total_of(group_), as_word(scan_counts())}});
      writer_.finish(sort_.job_.program);
    }

    void move() {
      scan_counts();
      find_starts();
      for_each_key([&](Node digit, Node key, Node origin) {
        const Node own = count(digit, thread_);
        const Node place = as_index(load(sort_.starts_, digit) + as_word(own), sort_.length_);
        writer_.store({{sort_.word(pass_, Part::key, row_, place, {}), key},
                       {sort_.word(pass_, Part::origin, row_, place, {}), origin},
                       {own, own + 1}});
      });
      writer_.finish(sort_.job_.program);
    }

   private:
    [[nodiscard]] Node as_word(Node x) const { return cast(x, sort_.workspace_.dtype()); }
    [[nodiscard]] Node count(Node digit, Node thread) const { return load(sort_.counts_, digit * pitch + thread); }

    /// Of this thread's digit.
    [[nodiscard]] Node total_of(Node group) const {
      const i64 first = 4 * volume(sort_.rows_) * sort_.length_;
      return load(sort_.workspace_, (sort_.row_of(row_) * sort_.groups_ + group) * digits + thread_ + first);
    }

    void for_each_key(FunctionRef<void(Node digit, Node key, Node origin)> use) {
      const FunctionBuilder::Nest nest(writer_);
      const i64 batches = sort_.run_ / batch;
      const Node first = writer_.loop_piece(group_ * threads + thread_, batches, (end_ + (batch - 1)) / batch) * batch;
      Nodes words;
      for (int i = 0; i < batch; ++i) {
        const Node place = first + i;
        if (pass_ == 0) {
          const Point point = row_.with(sort_.job_.kernel.inner[0], place).only_if(place < end_);
          words.append({as_word(point(sort_.key_)), as_word(place)});
        } else {
          for (const Part part : {Part::key, Part::origin})
            words.push_back(sort_.word(pass_ - 1, part, row_, place, place < end_));
        }
      }
      words = writer_.hold(words);
      for (int i = 0; i < batch; ++i) {
        const FunctionBuilder::Nest each(writer_);
        writer_.when(first + i < end_);
        use(as_index((words[2 * i] >> pass_ * digit_bits) & (digits - 1), digits), words[2 * i], words[2 * i + 1]);
      }
    }

    /// Replaces each thread's count of this thread's digit by that of the threads before it. Returns that of all.
    Node scan_counts() {
      const Node total = writer_.hold({constant_like(sort_.counts_, 0)})[0];
      const FunctionBuilder::Nest nest(writer_);
      const Node place = count(thread_, writer_.loop(threads, batch));
      writer_.store({{place, total}, {total, total + place}});
      return total;
    }

    /// The group's keys of a digit go after all of lower digits, and after those of earlier groups.
    void find_starts() {
      const Nodes sums = writer_.hold(Nodes(2, constant_like(sort_.workspace_, 0)));
      const Node all = sums[0];
      const Node before = sums[1];
      {
        const FunctionBuilder::Nest nest(writer_);
        const i64 keys = threads * sort_.run_;
        const Node group = writer_.loop(writer_.index(0), (end_ + (keys - 1)) / keys, batch);
        writer_.store({{all, all + total_of(group)}, {before, before + select(group < group_, total_of(group), 0)}});
      }
      writer_.store({{load(sort_.totals_, thread_), all}});
      writer_.barrier();
      {
        const FunctionBuilder::Nest nest(writer_);
        writer_.store({{before, before + load(sort_.totals_, writer_.loop(writer_.index(0), thread_))}});
      }
      writer_.store({{load(sort_.starts_, thread_), before}});
      writer_.barrier();
    }

    const RadixSort& sort_;
    int pass_;
    ThreadWriter writer_;
    Node thread_;
    Node group_;  ///< within its row
    Point row_;
    Node end_;
  };

  const GpuJob& job_;
  Node key_;
  Nodes rows_;
  i64 length_;
  int passes_;
  i64 run_ = 0;     ///< keys of a thread
  i64 groups_ = 0;  ///< for each row
  Node workspace_;
  Node counts_;  ///< by digit and thread
  Node totals_;  ///< by digit, of the whole row
  Node starts_;  ///< by digit
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
