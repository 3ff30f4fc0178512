// Vectorisation. A tiling writes scalar expressions over one more axis, the lane; this turns them into vectors.
// Every load, store and epilogue of every form goes through here.
#pragma once

#include "tinygrad/compiler/codegen/cpu/library_functions.hpp"
#include "tinygrad/compiler/codegen/legalize.hpp"
#include "tinygrad/compiler/codegen/walk.hpp"
#include "tinygrad/ir/words.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The highest bit of each byte of a word. Flipping it adds or takes away 128.
inline constexpr auto sign_bits = static_cast<std::int32_t>(0x80808080);

/// The C library has these for scalars only. Compilers turn those that have an instruction back into vectors.
inline bool is_lane_by_lane(Node x) {
  const bool has_instruction = x->op == Op::fma || x->op == Op::sqrt || x->op == Op::dot_bfloat16;
  const bool library_function = info(x->op).accepts == Accepts::floats && !has_instruction;
  return library_function || x->op == Op::rem || (x->op == Op::div && is_integer(x.dtype()));
}

/// Every lane and every kernel of a CPU goes through this, so that a function gives the same bits in all of them.
/// The operands of `node` are legal already.
inline Node legal_for_cpu(Node node) {
  const Node legal = legal_node(node);
  if (legal == node) return usual::with_formula(node);
  Rewriter with_formulas(node.graph(), usual::with_formula);
  for (const Node operand : node->operands) with_formulas.replace(operand, operand);
  return with_formulas(legal);
}

inline Node legalize_for_cpu(Node x) { return Rewriter(x.graph(), legal_for_cpu)(x); }

/// Vectors of `width` lanes, of which the first `count` are in use. The others touch no memory and hold anything.
class Lanes {
 public:
  Lanes(Graph& graph, int width, i64 count)
      : graph_(graph),
        width_(width),
        count_(static_cast<int>(count)),
        lane_(make_axis(graph, FunctionBuilder::lane_axis_id, count)) {}

  [[nodiscard]] Node lane() const { return lane_; }
  [[nodiscard]] Node at_lane(Node x, int lane) const { return count_ == 1 ? x : substitute(x, lane_, lane); }

  /// All lanes of `scalar`.
  Node vector(Node scalar) { return spread(vectorize(legalize_lanes(scalar))); }

  /// The same, with `filler` in the unused lanes.
  Node vector(Node scalar, Number filler) {
    if (count_ == width_) return vector(scalar);
    const Node in_use = apply(Op::less, ramp(1, DType::i32), spread(constant(graph_, {DType::i32, count_})));
    return apply(Op::where, {in_use, vector(scalar), spread(constant_like(scalar, filler))});
  }

  /// Performs the stores for every lane in use, as one statement.
  void store(FunctionBuilder& builder, const Vector<Store>& stores) {
    Vector<Store> writes;
    append_writes(writes, stores);
    write(builder, writes);
  }

  /// The writes of vectors, or of single lanes, that perform `stores`.
  void append_writes(Vector<Store>& writes, const Vector<Store>& stores) {
    for (const Store& store : stores) {
      if (store.target->op != Op::load) continue;  // Its mask has turned false.
      const bool is_bool = store.value.dtype() == DType::boolean;
      const Node target = legalize_for_cpu(is_bool ? as_bytes(store.target) : store.target);
      const Node value = vector(is_bool ? cast(store.value, DType::u8) : store.value);
      if (const Node whole = contiguous(target)) {
        writes.push_back({whole, value});
        continue;
      }
      for (int lane = 0; lane < count_; ++lane) {
        if (at_lane(target, lane)->op != Op::load) continue;
        writes.push_back({at_lane(target, lane), extract(value, index_constant(graph_, lane))});
      }
    }
  }

  [[nodiscard]] Node spread(Node x) const { return x->type.lanes == width_ ? x : pack(x.dtype(), {x}); }

 private:
  /// Words that lie in memory as they are stay whole, and halves are converted by an instruction where there is one.
  [[nodiscard]] Node legalize_lanes(Node scalar) const {
    return Rewriter(graph_, [this](Node node) {
      if (const Node words = node->op == Op::word ? contiguous_words(node) : Node()) return extract(words, lane_);
      const Node legal = legal_for_cpu(node);
      const auto converts = [&](DType from, DType to) { return node[0].dtype() == from && node.dtype() == to; };
      if (node->op == Op::cast && (converts(DType::f16, DType::f32) || converts(DType::f32, DType::f16)))
        return graph_.make(Op::convert_half, node->type, {node[0], legal});
      return legal;
    })(scalar);
  }

  [[nodiscard]] Node pack(DType dtype, Nodes lanes) const {
    return graph_.make(Op::pack, {dtype, width_}, std::move(lanes));
  }

  [[nodiscard]] Node ramp(i64 step, DType dtype) const {
    Nodes lanes;
    for (int lane = 0; lane < width_; ++lane) lanes.push_back(constant(graph_, Number(lane * step).as(dtype)));
    return pack(dtype, lanes);
  }

  [[nodiscard]] Node lane_by_lane(Node x) const {
    Nodes lanes;
    for (int lane = 0; lane < count_; ++lane) lanes.push_back(at_lane(x, lane));
    return pack(x.dtype(), lanes);
  }

  /// One access for all lanes, if they are neighbours under one mask.
  [[nodiscard]] Node contiguous(Node access) const {
    if (count_ == 1 || stride_along(access.address(), lane_) != 1 || depends_on(access.mask(), lane_)) return {};
    return graph_.make(Op::load, {access.dtype(), width_},
                       {access.buffer(), at_lane(access.address(), 0), access.mask()}, {count_});
  }

  /// The same for words, if the parts of all lanes are neighbours.
  [[nodiscard]] Node contiguous_words(Node word) const {
    const Node first = word[0];
    const int parts = parts_of(word);
    if (count_ == 1 || first->op != Op::load || stride_along(first.address(), lane_) != parts) return {};
    for (int i = 0; i < parts; ++i) {
      if (depends_on(first.mask(), lane_) || word[i] != load(first.buffer(), first.address() + i, first.mask()))
        return {};
    }
    const Node all = graph_.make(Op::load, {first.dtype(), parts * width_},
                                 {first.buffer(), at_lane(first.address(), 0), first.mask()}, {i64{parts} * count_});
    return graph_.make(Op::bitcast, {word.dtype(), width_}, {all});
  }

  /// Lanes that run backward or skip every other element are picked from the vectors at the two ends of their span.
  [[nodiscard]] Node loaded(Node access) const {
    if (const Node whole = contiguous(access)) return whole;
    const i64 stride = stride_along(access.address(), lane_).value_or(0);
    const i64 span = std::abs(stride) * (count_ - 1) + 1;
    if (span < width_ || span > 2 * width_ || depends_on(access.mask(), lane_)) return lane_by_lane(access);
    const Node lowest = at_lane(access.address(), stride > 0 ? 0 : count_ - 1);
    const Type type{access.dtype(), width_};
    Nodes ends;
    for (const i64 start : {i64{0}, span - width_})
      ends.push_back(graph_.make(Op::load, type, {access.buffer(), lowest + start, access.mask()}, {width_}));
    Attributes places(width_);
    for (int lane = 0; lane < count_; ++lane) {
      const i64 place = stride * (stride > 0 ? lane : lane - count_ + 1);
      places[lane] = place < width_ ? place : place + 2 * width_ - span;
    }
    return graph_.make(Op::shuffle, type, ends, places);
  }

  /// An index as a vector of integers.
  [[nodiscard]] Node index_vector(Node index) const {
    const bool small = index->bounds.low > -(i64{1} << 30) && index->bounds.high < i64{1} << 30;
    const DType dtype = small ? DType::i32 : DType::i64;
    const Optional<i64> stride = stride_along(index, lane_);
    if (!stride) return lane_by_lane(cast(index, dtype));
    return apply(Op::add, spread(cast(at_lane(index, 0), dtype)), ramp(*stride, dtype));
  }

  /// Stays a scalar if it is the same in all lanes.
  Node vectorize(Node x) {
    if (!depends_on(x, lane_)) return x;
    if (const Node* const known = done_.find(x->id)) return *known;
    const Node result = vectorize_varying(x);
    done_[x->id] = result;
    return result;
  }

  Node vectorize_varying(Node x) {
    if (x->op == Op::extract) return x[1] == lane_ ? x[0] : lane_by_lane(x);
    if (x->op == Op::load) return loaded(x);
    if (x[0].dtype() == DType::index) {
      const Node integers = index_vector(x[0]);
      if (x->op == Op::cast) return cast(integers, x.dtype());
      return apply(x->op, integers, spread(constant_like(integers, 0)));
    }
    Nodes operands;
    for (const Node operand : x->operands) operands.push_back(vectorize(operand));
    if (is_lane_by_lane(x)) {
      Nodes lanes;
      for (int lane = 0; lane < count_; ++lane) {
        Nodes scalars;
        for (const Node operand : operands) scalars.push_back(extract(operand, index_constant(graph_, lane)));
        lanes.push_back(apply(x->op, scalars));
      }
      return pack(x.dtype(), lanes);
    }
    const bool keeps_scalar_condition = x->op == Op::where;
    for (int i = keeps_scalar_condition ? 1 : 0; i < operands.size(); ++i) operands[i] = spread(operands[i]);
    if (info(x->op).family == Family::kernel)
      return graph_.make(x->op, {x.dtype(), width_}, std::move(operands), x->attributes);
    return rebuild(graph_, x, std::move(operands));
  }

  Graph& graph_;
  int width_;
  int count_;
  Node lane_;
  HashMap<int, Node> done_;
};

/// `combiner` of two whole vectors.
inline Node combine_vectors(Op combiner, Node a, Node b) {
  Lanes lanes(a.graph(), a->type.lanes, a->type.lanes);
  return lanes.vector(apply(combiner, extract(a, lanes.lane()), extract(b, lanes.lane())));
}

/// `combiner` of all the lanes of `vector`, as a scalar.
inline Node across_lanes(Op combiner, Node vector) {
  const int width = vector->type.lanes;
  for (int distance = width / 2; distance > 0; distance /= 2) {
    Attributes partners;
    for (int lane = 0; lane < width; ++lane) partners.push_back(lane ^ distance);
    vector =
        combine_vectors(combiner, vector, vector.graph().make(Op::shuffle, vector->type, {vector, vector}, partners));
  }
  return extract(vector, index_constant(vector.graph(), 0));
}

/// Swaps the rows and lanes of a square of vectors, by exchanging ever smaller off-diagonal blocks.
inline Nodes transposed(Nodes rows) {
  const int size = rows.size();
  for (int block = size / 2; block > 0; block /= 2) {
    Attributes upper;
    Attributes lower;
    for (int lane = 0; lane < size; ++lane) {
      upper.push_back((lane & block) == 0 ? lane : size + lane - block);
      lower.push_back((lane & block) == 0 ? lane + block : size + lane);
    }
    for (int row = 0; row < size; ++row) {
      if ((row & block) != 0) continue;
      const Nodes pair{rows[row], rows[row + block]};
      rows[row] = pair[0].graph().make(Op::shuffle, pair[0]->type, pair, upper);
      rows[row + block] = pair[0].graph().make(Op::shuffle, pair[0]->type, pair, lower);
    }
  }
  return rows;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
