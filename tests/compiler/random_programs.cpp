// Random programs that assign to tensors which share values and memory, with and without jit, against the reference
// evaluator working on plain copies.
#include <doctest/doctest.h>

#include <memory>
#include <tinygrad.hpp>
#include <vector>

#include "random_expression.hpp"
#include "reference.hpp"
#include "support/messages.hpp"
#include "tuning.hpp"

namespace tinygrad::detail {
namespace {

using reference::Array;

class RandomProgram {
 public:
  explicit RandomProgram(i64 seed) : dice_(seed), replays_(seed % 2 == 1) {
    const std::vector<Ints> shapes{random_shape(), random_shape()};
    const std::vector<DType> dtypes{random_dtype(dice_), random_dtype(dice_), DType::f32};
    for (int count = 0; count < 4; ++count) {
      const DType dtype = dice_.among(dtypes);
      add_tensor(dtype, dice_.among(shapes));
    }
    for (i64 count = dice_.between(2, 5); count > 0; --count) {
      statements_.push_back(
          {dice_.between(0, i64{1} << 40), dice_.between(0, tensors_.size() - 1), !dice_.one_in(4), dice_.one_in(5)});
    }
    for (const Ref<Cell>& tensor : tensors_) {
      const bool is_passed = dice_.one_in(2);
      argument_of_.push_back(is_passed ? arguments_.size() : -1);
      if (is_passed) arguments_.push_back(tensor);
    }
    mixes_routes_ = dice_.one_in(6);
  }

  /// Results and old values are read only at the end, so a later round must leave them alone.
  void check() {
    const Ref<RecordingCache> recordings = make_recording_cache();
    const auto body = [this](const Cells& arguments) { return run(arguments); };
    for (int round = 0; round < 3; ++round) {
      CAPTURE(round);
      const i64 chosen = dice_.between(0, tensors_.size() - 1);
      if (dice_.one_in(2)) kept_.emplace_back(read(tensors_[chosen]), item(expected_, chosen));
      try {
        expect(replays_ ? call_recorded(*recordings, arguments_, body) : body(arguments_));
      } catch (const Error& error) {  // Then nothing has changed.
        CHECK(mixes_routes_);
        tests::check_mentions(error.what(), {"in two ways"});
      }
      if (dice_.one_in(2)) check_equal(read(tensors_[chosen]), item(expected_, chosen));
    }
    for (int i = 0; i < tensors_.size(); ++i) check_equal(read(tensors_[i]), item(expected_, i));
    for (const auto& [value, wanted] : kept_) check_equal(value, wanted);
  }

 private:
  struct Statement {
    i64 seed;
    i64 target;
    bool assigns;  ///< or else its value is a result
    bool realizes;
  };

  Ints random_shape() {
    Ints shape;
    for (i64 rank = dice_.between(0, 3); shape.size() < rank;) shape.push_back(random_extent(dice_));
    return shape;
  }

  /// It shares the value of an earlier tensor, or wraps memory that must stay unwritten, or has its own.
  void add_tensor(DType dtype, const Ints& shape) {
    if (!tensors_.empty() && dice_.one_in(4)) {
      tensors_.push_back(make_cell(read(tensors_.back())));
      expected_.push_back(expected_.back());
      return;
    }
    Array values(dtype, shape);
    for (Number& value : values.elements) value = reference::precise(dice_.between(-4, 4), dtype);
    Var data = reference::upload(values);
    if (dice_.one_in(4)) {
      const std::shared_ptr<const void> memory = host_view(data);
      kept_.emplace_back(data, values);
      data = wrap_host(dtype, shape, memory.get(), memory, false);
    } else if (dice_.one_in(3)) {
      data = ops::contiguous(data, dice_.order(shape.size()));
    }
    tensors_.push_back(make_cell(data));
    expected_.push_back(values);
  }

  Var value_of(const Statement& statement, const std::function<Var(i64 tensor, bool as_argument)>& read_tensor) const {
    const auto any_tensor = [&](Dice& dice) {
      const i64 tensor = dice.between(0, tensors_.size() - 1);
      return read_tensor(tensor, !mixes_routes_ || dice.one_in(2));
    };
    return RandomExpression(statement.seed, any_tensor).like(read_tensor(statement.target, true));
  }

  [[nodiscard]] Cells run(const Cells& arguments) const {
    const auto handle = [&](i64 tensor, bool as_argument) {
      const int position = item(argument_of_, tensor);
      return as_argument && position >= 0 ? arguments[position] : tensors_[tensor];
    };
    Cells results;
    for (const Statement& statement : statements_) {
      const auto read_tensor = [&](i64 tensor, bool as_argument) { return read(handle(tensor, as_argument)); };
      const Var value = ops::unshared(value_of(statement, read_tensor));
      if (statement.assigns) assign(handle(statement.target, true), value);
      if (!statement.assigns) results.push_back(make_cell(value));
      if (statement.realizes) detail::realize({value});
    }
    return results;
  }

  /// Takes the expected values through one round, which gave `results`.
  void expect(const Cells& results) {
    auto result = results.begin();
    for (const Statement& statement : statements_) {
      const auto copy = [&](i64 tensor, bool /*as_argument*/) { return reference::upload(item(expected_, tensor)); };
      const Array value = reference::Evaluator()(value_of(statement, copy).value);
      if (statement.assigns) item(expected_, statement.target) = value;
      if (!statement.assigns) kept_.emplace_back(read(*result++), value);
    }
  }

  static void check_equal(const Var& got, const Array& wanted) {
    const Array values = reference::read_back(got);
    REQUIRE((values.dtype == wanted.dtype && values.extents == wanted.extents));
    for (std::size_t i = 0; i < values.elements.size(); ++i) {
      const Number own = values.elements[i];
      const Number right = wanted.elements[i];
      if (is_float(own.dtype) ? own.real() == right.real() : own.bits == right.bits) continue;
      FAIL_CHECK(text_of("element ", i, " of ", got.dtype(), got.shape(), " is ", own.real(), ", not ", right.real()));
      return;
    }
  }

  Dice dice_;
  bool replays_;
  bool mixes_routes_ = false;  ///< an argument may also be read through its captured handle
  Cells tensors_;
  std::vector<Array> expected_;
  Cells arguments_;
  std::vector<int> argument_of_;  ///< by tensor; -1 if it is only captured
  std::vector<Statement> statements_;
  std::vector<std::pair<Var, Array>> kept_;
};

}  // namespace

TEST_CASE("random programs match the reference") {
  for (const i64 seed : seeds(60)) {
    CAPTURE(seed);
    const tests::Tuning tuning(tests::settings_for(seed / 2));
    CHECK_NOTHROW(RandomProgram(seed).check());
  }
}

}  // namespace tinygrad::detail
