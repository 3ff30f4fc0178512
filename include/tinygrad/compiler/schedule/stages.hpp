// Gives each stored tensor a buffer, an axis order, and the loop nest that fills it: a stage.
#pragma once

#include "tinygrad/compiler/schedule/elements.hpp"
#include "tinygrad/compiler/schedule/layout.hpp"
#include "tinygrad/compiler/schedule/slices.hpp"
#include "tinygrad/ir/attention_primitive.hpp"
#include "tinygrad/ir/block_product.hpp"
#include "tinygrad/ir/routine.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// In the input gradient of a strided convolution, `tap` counts for `axis` only where `step` divides
/// `axis - offset - tap * dilation`.
struct Stride {
  Node axis;
  Node tap;
  Subscript subscript;
};

struct Stage {
  Kernel kernel;
  Vector<Stride> strides;
  int region = 0;
  bool closed = false;               ///< takes part in no fusion
  bool has_distinct_places = false;  ///< it is a scatter whose updates cannot meet
  Node overwrites;                   ///< the input buffer that it hopes to write in place
  Nodes tensors;                     ///< that it stores, or would but for fusion
};

/// Numbers the buffers of one schedule.
struct Buffers {
  Graph& graph;
  Nodes all = {};
  Vector<bool> invariant = {};  ///< by id: whether it rarely changes from one run to the next

  Node add(DType dtype, i64 elements, bool is_invariant = false) {
    invariant.push_back(is_invariant);
    return all.push_back(make_buffer(graph, all.size(), dtype, elements));
  }

  [[nodiscard]] bool are_invariant(const Nodes& some) const {
    return all_of(some, [&](Node buffer) { return invariant[buffer_id(buffer)]; });
  }
};

class StageBuilder {
 public:
  /// `order` is given where the tensor's layout is not free.
  StageBuilder(Buffers& buffers, Vector<StoredTensor>& stored, Node tensor, Optional<Ints> order)
      : buffers_(buffers),
        graph_(buffers.graph),
        reader_(graph_, stored),
        tensor_(tensor),
        result_(stored[tensor->id]),
        order_(order) {}

  Vector<Stage> build() {
    switch (tensor_->op) {
      case Op::cat: return cat(axis_of(tensor_));
      case Op::collective: return collective();
      case Op::reduce: return {reduce()};
      case Op::scan: return {along_axis(Form::scan, axis_of(tensor_))};
      case Op::argsort: return {along_axis(Form::sort, axis_of(tensor_))};
      case Op::contract: return {contract()};
      case Op::scatter: return scatter();
      case Op::attention: return {attention()};
      case Op::block_product: return {block_product()};
      case Op::routine: return {routine()};
      default: return {copy_of(tensor_)};
    }
  }

 private:
  /// The axis for dimension i has id i, so that stages over the same tensor share their axes.
  Nodes axes_over(const Ints& shape) {
    Nodes axes;
    for (int id = 0; id < shape.size(); ++id) axes.push_back(make_axis(graph_, id, shape[id]));
    return axes;
  }

  /// The limits of a loop nest that has the axes `at` of `tensor`.
  [[nodiscard]] Limits limits_of(Node tensor, const Nodes& at) const {
    Limits limits;
    for (int axis = 0; axis < at.size(); ++axis) {
      if (length_position(tensor, axis) != no_length) limits.push_back({at[axis], length_along(graph_, tensor, axis)});
    }
    return limits;
  }

  /// Whether a point is within those of `limits` that are on `axes`.
  [[nodiscard]] Node is_within(const Limits& limits, AxisSet axes) const {
    Node live = truth(graph_, true);
    for (const auto [axis, count] : limits) {
      if ((axis->axes & axes) != 0) live = live & (axis < count);
    }
    return live;
  }

  void allocate(const Ints& preferred_order) {
    result_.order = canonical_order(tensor_->shape, order_.value_or(preferred_order));
    result_.buffer = buffers_.add(tensor_.dtype(), tensor_->shape.product());
  }

  [[nodiscard]] Node target(const Nodes& at, Node mask = {}) const {
    return ElementReader::element(result_, tensor_->shape, at, mask);
  }

  /// Those of `axes` that are in `inner` become the inner axes, and the rest follow the target's order.
  [[nodiscard]] Stage stage(Form form, const Nodes& axes, AxisSet inner, Store store, const Limits& limits) const {
    Stage made;
    made.kernel = {form, {}, {}, {store}, limits};
    made.tensors = {tensor_};
    made.region = tensor_->region;
    made.closed = form != Form::map && form != Form::reduce && form != Form::scan && !multiplies(form);
    for (const Node axis : axes) {
      if (is_constant(axis)) continue;
      Nodes& loops = (axis->axes & inner) != 0 ? made.kernel.inner : made.kernel.outer;
      loops.push_back(axis);
    }
    sort_by_stride(made.kernel.outer, store.address());
    return made;
  }

  Stage copy_of(Node source) {
    const Nodes at = axes_over(source->shape);
    const Node value = reader_.read(source, at);
    allocate(following_order(value, at));
    return stage(Form::map, at, 0, {target(at), value}, limits_of(tensor_, at));
  }

  /// Each operand fills its own part, so joining many costs no more than joining two.
  Vector<Stage> cat(i64 axis) {
    Vector<Stage> parts;
    i64 start = 0;
    for (const Node operand : tensor_->operands) {
      const Nodes at = axes_over(operand->shape);
      const Node value = reader_.read(operand, at);
      if (!result_.buffer) allocate(following_order(value, at));
      Nodes shifted = at;
      shifted[axis] = at[axis] + start;
      parts.push_back(stage(Form::map, at, 0, {target(shifted), value}, limits_of(tensor_, at)));
      parts.back().closed = true;
      start += operand->shape[axis];
    }
    return parts;
  }

  /// The operands go to one buffer, in the one order that all ranks agree on, and it is then exchanged in place.
  Vector<Stage> collective() {
    order_ = row_major(tensor_->shape.size());
    Vector<Stage> stages = tensor_->operands.size() == 1 ? Vector{copy_of(tensor_[0])} : cat(0);
    const Nodes at = axes_over({tensor_->shape.product()});
    const Node slot = load(result_.buffer, at[0]);
    stages.push_back(stage(Form::collective, at, 0,
                           {slot, graph_.make(Op::collective, slot->type, {slot}, tensor_->attributes)}, {}));
    return stages;
  }

  Stage reduction(Form form, const Nodes& axes, Node place, Node value, Op combiner, const Limits& limits) {
    const AxisSet inner = axis_set(axes) & ~place->axes;
    if (inner == 0) return stage(Form::map, axes, 0, {place, value}, limits);
    return stage(form, axes, inner,
                 {place, graph_.make(Op::reduce, value->type, {value}, {static_cast<i64>(combiner)})}, limits);
  }

  Stage reduce() {
    const Nodes at = axes_over(tensor_[0]->shape);
    const Node value = reader_.read(tensor_[0], at);
    allocate(following_order(value, at));
    const Limits limits = limits_of(tensor_[0], at);
    const Op combiner = combiner_of(tensor_);
    const Node term = select(is_within(limits, ~target(at)->axes), value, identity_of(combiner, value.dtype()));
    return reduction(Form::reduce, at, target(at), term, combiner, limits);
  }

  Stage along_axis(Form form, i64 axis) {
    const Nodes at = axes_over(tensor_->shape);
    Node value = reader_.read(tensor_[0], at);
    allocate(following_order(value, at));
    const Node along = at[axis];
    const Limits limits = limits_of(tensor_, at);
    if (is_constant(along)) {
      const Node only = form == Form::scan ? value : constant(graph_, {DType::i32, 0});
      return stage(Form::map, at, 0, {target(at), only}, limits);
    }
    // A stable sort leaves padding with the highest key at the end. A scan never looks ahead into it.
    if (form == Form::sort) value = select(is_within(limits, along->axes), value, highest_of(value.dtype()));
    const Attributes combiner = form == Form::scan ? Attributes{static_cast<i64>(combiner_of(tensor_))} : Attributes{};
    const Node result = graph_.make(tensor_->op, tensor_->type, {value}, combiner);
    return stage(form, at, along->axes, {target(at), result}, limits);
  }

  /// A copy of the base, which vanishes when the result takes the base's storage, and then the update.
  Vector<Stage> scatter() {
    const i64 axis = axis_of(tensor_);
    const Stage base = copy_of(tensor_[0]);
    const Nodes at = axes_over(tensor_[1]->shape);
    const MaskedCoordinates place = with_data_coordinate(at, axis, reader_.read(tensor_[1], at), tensor_);
    const Limits limits = limits_of(tensor_[1], at);
    const Node slot = target(place.coordinates, place.valid & is_within(limits, axis_set(at)));
    if (slot->op != Op::load) return {base};
    const Node update = reader_.read(tensor_[2], at);
    const Op combiner = combiner_of(tensor_);
    Stage updating = stage(Form::scatter, at, at[axis]->axes,
                           {slot, combiner == Op::where ? update : apply(combiner, slot, update)}, limits);
    updating.has_distinct_places = never_repeats(tensor_[1], axis);
    return {base, updating};
  }

  Node index_at(const Subscript& subscript, const Nodes& loops) {
    Node index = index_constant(graph_, subscript.offset);
    if (subscript.major != Subscript::none) index = index + loops[subscript.major] * subscript.step;
    if (subscript.minor != Subscript::none) index = index + loops[subscript.minor] * subscript.dilation;
    return index;
  }

  /// A bounded axis of an operand or of the result is subscripted by one loop alone.
  [[nodiscard]] Limits loop_limits(const Contraction& contraction, const Nodes& loops) const {
    Limits limits;
    for (const int role : {Contraction::result, 0, 1}) {
      const Node tensor = role == Contraction::result ? tensor_ : tensor_[role];
      for (int axis = 0; axis < tensor->lengths.size(); ++axis) {
        if (tensor->lengths[axis] == no_length) continue;
        const Node loop = loops[contraction.subscripts[role][axis].major];
        if (!any_of(limits, [&](const Limit& known) { return known.axis == loop; }))
          limits.push_back({loop, length_along(graph_, tensor, axis)});
      }
    }
    return limits;
  }

  Stage contract() {
    const Contraction contraction = decode_contraction(tensor_->attributes);
    Nodes axes = axes_over(contraction.loops);
    Nodes loops = axes;
    Nodes at;
    Node on_stride = truth(graph_, true);
    Vector<Stride> strides;
    for (const Subscript& subscript : contraction.subscripts[Contraction::result]) {
      if (subscript.slides == 0) {
        at.push_back(index_at(subscript, loops));
        continue;
      }
      // Loop over the result's elements, and solve for the position that wrote each.
      const Node axis = make_axis(graph_, static_cast<int>(subscript.major), tensor_->shape[at.size()]);
      const Node tap = loops[subscript.minor];
      const Node distance = axis - subscript.offset - tap * subscript.dilation;
      at.push_back(axes[subscript.major] = axis);
      loops[subscript.major] = distance / subscript.step;
      on_stride = on_stride & equal(distance % subscript.step, 0);
      if (subscript.step > 1) strides.push_back({axis, tap, subscript});
    }

    Nodes factors;
    for (int operand = 0; operand < 2; ++operand) {
      MaskedCoordinates place{{}, truth(graph_, true)};
      for (const Subscript& subscript : contraction.subscripts[operand]) {
        const Node index = index_at(subscript, loops);
        place.valid = place.valid & within(index, tensor_[operand]->shape[place.coordinates.size()]);
        if (names_window_loop(contraction, subscript, &Subscript::major)) place.valid = place.valid & on_stride;
        place.coordinates.push_back(index);
      }
      factors.push_back(reader_.read(tensor_[operand], place));
    }
    allocate(contraction_order(contraction, tensor_->shape));
    const Limits limits = loop_limits(contraction, axes);
    for (Node& factor : factors) factor = select(is_within(limits, ~target(at)->axes), factor, 0);
    Stage made = reduction(Form::contraction, axes, target(at), factors[0] * factors[1], Op::add, limits);
    made.strides = std::move(strides);
    return made;
  }

  Stage attention() {
    const Node queries = tensor_[AttentionOperand::queries];
    const Node keys = tensor_[AttentionOperand::keys];
    const int rank = queries->shape.size();
    const i64 value_channels = tensor_[AttentionOperand::values]->shape.back();
    const Nodes axes = axes_over(queries->shape.slice(0, rank - 2));
    const Node query = make_axis(graph_, rank - 2, queries->shape[rank - 2]);
    const Node key = make_axis(graph_, rank - 1, keys->shape[rank - 2]);
    const Node channel = make_axis(graph_, rank, queries->shape.back());
    const Node value_channel = make_axis(graph_, rank + 1, value_channels);
    const Nodes inner{query, key, channel, value_channel};

    const Nodes of_query = joined(axes, {query, channel});
    const Nodes of_key = joined(axes, {key, channel});
    const Nodes of_value = joined(axes, {key, value_channel});
    const Nodes of_output = joined(axes, {query, value_channel});
    const Nodes of_row = joined(axes, {query, index_constant(graph_, 0)});
    const Nodes places[] = {of_query,  of_key, of_value, {},    joined(axes, {query, key}),
                            of_output, of_row, of_row,   of_row};
    Nodes operands(AttentionOperand::count, constant(graph_, Number(0).as(DType::f32)));
    for (int i = 0; i < tensor_->operands.size(); ++i) operands[i] = reader_.read(tensor_[i], places[i]);
    operands.append(inner);
    operands.append({length_along(graph_, queries, rank - 2), length_along(graph_, keys, rank - 2)});

    // A gradient lies in memory as its operand does, and the output as the queries do. The statistics of one
    // head lie together.
    const auto result = static_cast<int>(attention_result_of(tensor_));
    const int model = std::max(result - static_cast<int>(AttentionResult::query_gradient), 0);
    allocate(is_statistic(attention_result_of(tensor_)) ? row_major(rank)
                                                        : following_order(operands[model], places[model]));
    const Nodes results[] = {of_output, of_row, of_row, of_query, of_key, of_value};
    const Node value = graph_.make(Op::attention, tensor_->type, operands, tensor_->attributes);
    return stage(Form::attention, joined(axes, inner), axis_set(inner), {target(results[result]), value},
                 limits_of(tensor_, axes));
  }

  Stage block_product() {
    const Nodes at = axes_over(tensor_->shape);
    const Ints& codes = tensor_[BlockOperand::codes]->shape;
    const Node group = make_axis(graph_, at.size(), codes[at.size() - 1]);
    const Node code = make_axis(graph_, at.size() + 1, codes.back());
    const Nodes by_row = joined({at.begin(), at.end() - 1}, {group});
    const Nodes by_column{at.back(), group};
    const Nodes places[] = {
        joined(by_row, {code}), by_row, by_row, joined(by_column, {code / codes_per_word}), by_column, by_column};
    Nodes operands;
    for (int i = 0; i < BlockOperand::count; ++i) operands.push_back(reader_.read(tensor_[i], places[i]));
    const Node first = operands[BlockOperand::codes];
    ensure(first->op == Op::load && stride_along(first.address(), code) == 1, "codes lie side by side in memory");
    operands.append({group, code});
    allocate(row_major(at.size()));
    const Node value = graph_.make(Op::block_product, tensor_->type, operands, tensor_->attributes);
    return stage(Form::block_product, joined(at, {group, code}), axis_set({group, code}), {target(at), value},
                 limits_of(tensor_, at));
  }

  Stage routine() {
    const Nodes at = axes_over(tensor_->shape);
    const int row = at.size() - 2;
    Nodes operands;
    int next_axis = first_routine_axis;
    for (const Node operand : tensor_->operands) {
      Nodes place = at;
      for (const int axis : {row, row + 1}) place[axis] = make_axis(graph_, next_axis++, operand->shape[axis]);
      operands.append({reader_.read(operand, place), place[row], place[row + 1]});
    }
    operands.append({constant_like(operands[0], 0), at[row], at[row + 1]});
    const bool swaps = tensor_->attributes[RoutineAttribute::rows_before_items] != 0 && row > 0;
    allocate(swaps ? row_major(at.size()).with(row - 1, row).with(row, row - 1) : row_major(at.size()));
    const Node value = graph_.make(Op::routine, tensor_->type, operands, tensor_->attributes);
    return stage(Form::routine, at, at[row]->axes | at[row + 1]->axes, {target(at), value}, limits_of(tensor_, at));
  }

  Buffers& buffers_;
  Graph& graph_;
  ElementReader reader_;
  Node tensor_;
  StoredTensor& result_;
  Optional<Ints> order_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
