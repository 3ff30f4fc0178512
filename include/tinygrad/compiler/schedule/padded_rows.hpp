// A GPU reads and writes 16 bytes at a time only where they are aligned. So where a large product meets rows of an odd
// length, such as a vocabulary's, they are moved apart in memory. Nothing is ever written between them.
#pragma once

#include <numeric>
#include <utility>

#include "tinygrad/compiler/schedule/stages.hpp"
#include "tinygrad/ir/products.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class RowPadder {
 public:
  /// The `fixed` buffers keep their layout.
  RowPadder(Buffers& buffers, const Nodes& fixed) : buffers_(buffers), is_fixed_(buffers.all.size()) {
    for (const Node buffer : fixed) is_fixed_[buffer_id(buffer)] = true;
  }

  /// A temporary is padded where it is made, for free. Narrow factors among the others are copied.
  Vector<Stage> padded(Vector<Stage> stages) && {
    for (const Stage& stage : stages) {
      if (stage.kernel.form == Form::collective) is_fixed_[buffer_id(stage.kernel.stores[0].buffer())] = true;
    }
    Vector<Stage> all;
    for (Stage& stage : stages) {
      if (const Optional<Matmul> matmul = as_matmul(stage.kernel); matmul && is_large(stage.kernel, *matmul)) {
        for (const Node access : stage.kernel.accesses()) {
          if (!is_fixed_[buffer_id(access.buffer())]) pad(access, moves_);
        }
        copy_fixed_factors(stage, *matmul, all);
      }
      all.push_back(std::move(stage));
    }
    for (Stage& stage : all) move_rows(stage.kernel, moves_);
    return all;
  }

 private:
  static constexpr i64 least_side = 64;
  static constexpr i64 sector_bytes = 32;

  struct Move {
    Node buffer;  ///< the padded one
    i64 length;   ///< of a row
    i64 pitch;
  };
  using Moves = HashMap<int, Move>;  ///< by the id of the buffer that it replaces

  static bool is_large(const Kernel& kernel, const Matmul& matmul) {
    return std::min({volume(matmul.m), volume(matmul.n), volume(kernel.inner)}) >= least_side;
  }

  /// 0 unless `access` goes by long rows that are not whole vectors.
  static i64 odd_row_length(Node access) {
    i64 length = 0;
    for (const Term& term : Sum(access.address()).terms)
      length = term.factor == 1 ? length : std::gcd(length, term.factor);
    const bool is_odd = length >= least_side && length * bytes_of(access.dtype()) % (sector_bytes / 2) != 0;
    return is_odd && buffer_elements(access.buffer()) % length == 0 ? length : 0;
  }

  /// Returns whether it has made a new buffer.
  bool pad(Node access, Moves& moves) {
    const Node buffer = access.buffer();
    const i64 length = odd_row_length(access);
    if (length == 0 || moves.find(buffer_id(buffer)) != nullptr) return false;
    const i64 pitch = round_up(length, sector_bytes / bytes_of(buffer.dtype()));
    moves[buffer_id(buffer)] = {buffers_.add(buffer.dtype(), buffer_elements(buffer) / length * pitch), length, pitch};
    return true;
  }

  static Node moved(Node node, const Moves& moves) {
    const Move* const move = node->op == Op::load ? moves.find(buffer_id(node.buffer())) : nullptr;
    if (move == nullptr) return node;
    return load(move->buffer, node.address() + node.address() / move->length * (move->pitch - move->length),
                node.mask());
  }

  static void move_rows(Kernel& kernel, const Moves& moves) {
    if (moves.empty()) return;
    Rewriter rewriter(kernel.graph(), [&](Node node) { return moved(node, moves); });
    kernel.rewrite(rewriter);
  }

  /// A copy pays if the product uses most of the buffer, and each element many times.
  void copy_fixed_factors(Stage& product, const Matmul& matmul, Vector<Stage>& before) {
    constexpr i64 least_uses = 256;
    Moves own;
    for (const Node access : find_in(matmul.sum, Op::load)) {
      const Node buffer = access.buffer();
      Nodes read = product.kernel.axes();
      read.erase_if([&](Node axis) { return !depends_on(access, axis); });
      const bool pays = is_narrow_float(buffer.dtype()) && 2 * volume(read) >= buffer_elements(buffer) &&
                        volume(product.kernel.axes()) >= least_uses * buffer_elements(buffer);
      if (!is_fixed_[buffer_id(buffer)] || !pays || odd_row_length(access) == 0) continue;
      if (pad(access, copies_)) before.push_back(copy_of(buffer, product));
      own[buffer_id(buffer)] = copies_.at(buffer_id(buffer));
    }
    move_rows(product.kernel, own);
  }

  [[nodiscard]] Stage copy_of(Node buffer, const Stage& product) const {
    const i64 length = copies_.at(buffer_id(buffer)).length;
    Nodes axes{make_axis(buffer.graph(), 0, buffer_elements(buffer) / length), make_axis(buffer.graph(), 1, length)};
    const Node element = load(buffer, flat_index(buffer.graph(), axes));
    axes.erase_if(is_constant);
    Stage copy;
    copy.kernel = {Form::map, axes, {}, {{moved(element, copies_), element}}};
    copy.tensors = product.tensors;
    return copy;
  }

  Buffers& buffers_;
  Vector<bool> is_fixed_;  ///< by id
  Moves moves_;            ///< of temporaries
  Moves copies_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
