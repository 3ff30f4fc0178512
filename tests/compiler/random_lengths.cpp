// Random calls on bounded tensors, whose padding holds NaN, against the same calls on tensors of the real extents.
#include <doctest/doctest.h>

#include <functional>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "dice.hpp"
#include "reference.hpp"
#include "tinygrad/calls/apply.hpp"
#include "tinygrad/graph/ops/reduce.hpp"
#include "tuning.hpp"

namespace tinygrad::detail {
namespace {

/// One call, with its operands by position among the values so far.
struct RandomCall {
  Operation operation;
  std::vector<int> operands;
  std::vector<Given> options = {};

  [[nodiscard]] CheckedCall on(const std::vector<Var>& values) const {
    std::vector<Given> given;
    for (const int operand : operands) given.emplace_back(item(values, operand));
    given.insert(given.end(), options.begin(), options.end());
    return {operation, given};
  }
};

/// Axes that share a bound share a length.
using LengthsByBound = std::function<i64(i64 bound)>;

class BoundedProgram {
 public:
  explicit BoundedProgram(i64 seed) : dice_(seed) {
    const i64 batch = bound_mark + dice_.among<i64>({1, 3, 5});
    const i64 length = bound_mark + dice_.among<i64>({8, 19, 70, 300});
    const i64 other = bound_mark + dice_.among<i64>({7, 33});
    const i64 width = dice_.among<i64>({4, 16, 24});
    for (const Ints& extents :
         {Ints{batch, length, width}, Ints{batch, other, width}, Ints{width, width}, Ints{width}, Ints{length, width},
          Ints{batch, width, 6, 6}, Ints{width, width, 3, 3}, Ints{batch, 1, other}})
      inputs_.push_back({DType::f32, extents});
    inputs_.push_back({DType::i32, {batch, length}});
    inputs_.push_back({DType::i32, {batch, 2, width}});

    std::vector<Var> values = make_inputs([](i64 bound) { return bound; }, true);
    while (calls_.size() < 9) {
      const RandomCall call = choose(values);
      const CheckedCall checked = call.on(values);
      const Outcome& outcome = checked.outcome();
      if (outcome.problem != Problem::none || outcome.shape.size() > 5 || room_for(outcome.shape).product() > 200'000)
        continue;
      values.push_back(checked.lower());
      calls_.push_back(call);
      description += text_of(call.operation.name, shape_in_words(outcome.shape), " ");
    }
  }

  [[nodiscard]] std::vector<Var> make_inputs(const LengthsByBound& lengths, bool are_bounded) const {
    std::vector<Var> values;
    for (const Input& input : inputs_) {
      const DType dtype = input.dtype;
      const Ints& extents = input.extents;
      Ints real = extents;
      for (i64& extent : real) extent = is_bounded(extent) ? lengths(bound_of(extent)) : extent;
      Dice dice(count_of(values));
      const Number padding = is_float(dtype) ? Number(not_a_number) : Number(1);
      reference::Array array(dtype, are_bounded ? room_for(extents) : real, padding);
      reference::for_each_point(real, [&](const Ints& point) {
        const Number element = is_float(dtype) ? Number(static_cast<double>(dice.between(-4096, 4096)) / 4096)
                                               : Number(dice.between(0, 3));
        array.combine(Op::where, point, reference::precise(element, dtype));
      });
      Var& x = values.emplace_back(reference::upload(array));
      for (int axis = 0; are_bounded && axis < real.size(); ++axis) {
        if (is_bounded(extents[axis])) x = ops::with_length(x, axis, known_length(real[axis], bound_of(extents[axis])));
      }
    }
    return values;
  }

  /// A sum and a product along bounded axes, some of the results, and the gradients of a loss that weighs each element
  /// of every result differently.
  [[nodiscard]] Vector<Var> run(std::vector<Var> values) const {
    Vector<Var> sources;
    for (Var& x : values) {
      if (is_float(x.dtype())) sources.push_back(x = Var(x.value, Ref<History>::make()));
    }
    const Training training;
    Var loss = ops::sum(values[3]);
    Vector<Var> results{ops::sum(ops::exp(values[0]), {0, 1})};
    for (const RandomCall& call : calls_) {
      const Var& y = values.emplace_back(call.on(values).lower());
      if (values.size() % 3 == 1) results.push_back(y);
      const Var weights = ops::function<Op::sin>(ops::real_positions(y.shape(), y.lengths()));
      if (y.history) loss = loss + ops::sum(y * weights);
    }
    results.append(gradients_of(loss, sources));
    results.push_back(ops::matmul(ops::transpose(values[0]), values[0]));
    return results;
  }

  std::string description;

 private:
  RandomCall choose(const std::vector<Var>& values) {
    const auto pick = [&](DType dtype) {
      while (true) {
        const int last = count_of(values) - 1;
        const auto position = static_cast<int>(dice_.between(dice_.one_in(2) ? last - 2 : 0, last));
        if (item(values, position).dtype() == dtype && item(values, position).rank() > 0) return position;
      }
    };
    const int x = pick(DType::f32);
    const int y = pick(DType::f32);
    const int z = pick(DType::f32);
    const int indices = pick(DType::i32);
    const int rank = item(values, x).rank();
    const Given axis(Key::axis, {dice_.between(0, rank - 1)});
    const Given axes(Key::axis, dice_.order(rank).slice(0, dice_.between(1, rank)));
    const Given keep(dice_.one_in(2) ? Key::keepdim : Key::absent);
    const Given start(user_number(dice_.between(-1, 0)));
    const auto some = [&](const std::vector<Operation>& choices) { return dice_.among(choices); };
    using namespace calls;
    return dice_.among<RandomCall>({
        {some({operation_of<add>, operation_of<mul>, operation_of<sub>}), {x, y}},
        {some({operation_of<calls::tanh>, operation_of<sigmoid>, operation_of<contiguous>}), {x}},
        {some({operation_of<sum>, operation_of<mean>, operation_of<max>, operation_of<logsumexp>}), {x}, {axes, keep}},
        {some({operation_of<var>, operation_of<argmin>, operation_of<calls::norm>}), {x}, {axes, keep}},
        {some({operation_of<softmax>, operation_of<log_softmax>, operation_of<cumsum>}), {x}, {axis}},
        {some({operation_of<flip>, operation_of<logcumsumexp>, operation_of<unsqueeze>}), {x}, {axis}},
        {operation_of<layernorm>, {x}, {axes, user_number(0.1)}},
        {operation_of<permute>, {x}, {{Key::axis, dice_.order(rank)}}},
        {operation_of<transpose>, {x}},
        {operation_of<unflatten>, {x}, {axis, {Key::shape, {2, -1}}}},
        {operation_of<tril>, {x}},
        {operation_of<roll>, {x}, {axis, user_number(3)}},
        {operation_of<narrow>, {x}, {axis, start, {Key::length, {1}}}},
        {operation_of<cat>, {x, y}, {axis}},
        {operation_of<stack>, {x, x}, {axis}},
        {operation_of<matmul>, {x, y}},
        {operation_of<matmul>, {x, 2}},
        {operation_of<einsum>, {x, y}, {Argument{.key = Key::pattern, .text = "...ic,...jc->...ij"}}},
        {operation_of<einsum>, {x, y}, {Argument{.key = Key::pattern, .text = "bti,btj->ij"}}},
        {operation_of<scaled_dot_product_attention>, {x, y, y}, {{dice_.one_in(2) ? Key::causal : Key::absent}}},
        {operation_of<scaled_dot_product_attention>, {0, 1, 1, z}},
        {operation_of<subscript>, {x, indices}},
        {operation_of<gather>, {x, indices}, {axis}},
        {operation_of<scatter_add>, {x, indices, y}, {axis}},
        {operation_of<sparse_categorical_crossentropy>, {x, 8}},
        {operation_of<mse_loss>, {x, y}},
        {operation_of<dropout>, {x}, {user_number(0.25)}},
        {operation_of<conv2d>, {x, 6}, {{Key::padding, {1}}, {Key::stride, {dice_.between(1, 2)}}}},
        {some({operation_of<max_pool2d>, operation_of<avg_pool2d>}), {x}},
        {operation_of<batch_norm>, {x}, {user_number(0.1), values[3]}},
    });
  }

  struct Input {
    DType dtype;
    Ints extents;
  };

  Dice dice_;
  std::vector<Input> inputs_;
  std::vector<RandomCall> calls_;
};

/// Nothing if it throws, as it must for both kinds of tensor or for neither.
Vector<Var> results_of(const std::function<Vector<Var>()>& run) {
  manual_seed(1);
  try {
    Vector<Var> results = run();
    detail::realize(results);
    return results;
  } catch (const Error& error) {
    REQUIRE_MESSAGE(std::string(error.what()).find("internal") == std::string::npos, std::string(error.what()));
    return {};
  }
}

void check_same_elements(const Var& got, const Var& wanted) {
  REQUIRE(real_shape(got) == wanted.shape());
  const auto elements = static_cast<std::size_t>(wanted.numel());
  const std::vector<double> a = elements_of<double>(read_as(got, DType::f64));
  const std::vector<double> b = elements_of<double>(read_as(wanted, DType::f64));
  double scale = 1;
  for (const double value : b) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < elements; ++i) {
    const bool agree = std::isfinite(b[i]) ? std::abs(a[i] - b[i]) <= 2e-4 * scale : !std::isfinite(a[i]);
    wrong += agree ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("random calls on bounded tensors match those on their real extents") {
  int compared = 0;
  for (const i64 seed : seeds(12, 3)) {
    CAPTURE(seed);
    const tests::Tuning tuning(tests::settings_for(seed));
    const BoundedProgram program(seed);
    INFO(program.description);
    const Ref<RecordingCache> recordings = make_recording_cache();
    const auto replayed = [&](const std::vector<Var>& inputs) {
      Cells arguments;
      for (const Var& x : inputs) arguments.push_back(make_cell(x));
      Vector<Var> results;
      for (const Ref<Cell>& cell : call_recorded(*recordings, arguments, [&](const Cells& stand_ins) {
             std::vector<Var> values;
             for (const Ref<Cell>& stand_in : stand_ins) values.push_back(read(stand_in));
             Cells made;
             for (const Var& result : program.run(values)) made.push_back(make_cell(result));
             return made;
           }))
        results.push_back(read(cell));
      return results;
    };

    for (const i64 trial : {0, 1}) {
      const LengthsByBound lengths = [&](i64 bound) {
        Dice dice(seed * 1000 + trial * 500 + bound);
        return dice.one_in(12) ? 0 : dice.one_in(5) ? bound : dice.between(1, bound);
      };
      INFO("trial ", trial);
      const std::vector<Var> bounded = program.make_inputs(lengths, true);
      const Vector<Var> wanted = results_of([&] { return program.run(program.make_inputs(lengths, false)); });
      const Vector<Var> got = results_of([&] { return seed % 4 < 2 ? program.run(bounded) : replayed(bounded); });
      REQUIRE(got.size() == wanted.size());
      for (int i = 0; i < got.size(); ++i) {
        INFO("result ", i);
        check_same_elements(got[i], wanted[i]);
        ++compared;
      }
    }
  }
  CHECK(compared > 0);
}

}  // namespace
}  // namespace tinygrad::detail
