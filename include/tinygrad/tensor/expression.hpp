// Expression templates. An operation is a struct with a `syntax`, a constexpr shape `rule` and a `lower` function;
// `build` checks a call of it and makes a node. Lowering a node calls plain functions, so templates end here.
#pragma once

#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/unpack.hpp>
#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

#include "tinygrad/graph/ops/arithmetic.hpp"
#include "tinygrad/tensor/signature.hpp"
#include "tinygrad/waist/api.hpp"

namespace tinygrad {

template <class T, std::int64_t... Dims>
class Tensor;

/// Tensors and expressions.
template <class E>
concept Expr = requires {
  typename std::remove_cvref_t<E>::tinygrad_tensor;
};

/// The tensor with the element type and shape of `E`.
template <class E>
using TensorOf = typename std::remove_cvref_t<E>::tinygrad_tensor;

namespace detail {

template <class T>
concept TensorOrNumber = Expr<T> || Scalar<T>;

template <class T>
concept TensorHandle = Expr<T> && std::is_same_v<T, TensorOf<T>>;

/// Never defined: only an incomplete type puts the operation and the shapes on every compiler's `error:` line.
template <class Operation, Problem problem, class... Arguments>
struct mistake;

template <class Mistake>
struct Report {
  static_assert(sizeof(Mistake) > 0);  // NOLINT(bugprone-sizeof-expression)
};

struct AlreadyReported {};

/// An operation whose mistakes follow from one that has been reported.
template <class Operation>
struct Quiet : Operation, AlreadyReported {};

template <class Operation, Problem problem, class... Arguments>
constexpr void report() {
  if constexpr (problem != Problem::none) {
    if constexpr (!std::is_base_of_v<AlreadyReported, Operation>) {
      [[maybe_unused]] const Report<mistake<Operation, problem, Arguments...>> here{};
    }
  }
}

/// `value` as elements of `type`. A number that an integer type cannot hold throws, but as in PyTorch a small negative
/// one wraps around in an unsigned type. One that is too large for a float type becomes its largest value.
TINYGRAD_OUTLINE inline Var stored_as(const char* operation, const Var& value, DType type) {
  if (!value.weak || !is_integer(type)) return ops::cast(ops::saturated(value, type), type);
  const Number number = ops::number_of(value);
  if (is_float(number.dtype)) {
    const bool fits = !number.is_nan() && number.real() >= static_cast<double>(lowest_integer(type)) &&
                      number.real() < static_cast<double>(highest_integer(type)) + 1;
    if (!fits) fail(operation, number.real(), " does not fit in ", type);
  } else if (number.dtype == DType::u64) {
    if (!number.fits(type)) fail(operation, static_cast<u64>(number.bits), " does not fit in ", type);
  } else if (!number.fits(number.bits < 0 ? integer_of(bytes_of(type), true) : type)) {
    fail(operation, number.bits, " does not fit in ", type);
  }
  return ops::cast(value, type);
}

/// What a lowering is given.
class Call : public Signature {
 public:
  Call(const Signature& signature, const Outcome& outcome, std::initializer_list<Var> values)
      : Signature(signature), result(outcome) {
    const Argument* argument = arguments.data();
    for (const Var& each : values) {
      if (each) (argument->key == Key::label_smoothing ? smoothing : x.push_back({})) = each;
      ++argument;
    }
  }

  /// Nothing if the operand was left out.
  Var operator[](int position) const { return position < count_of(x) ? x[position] : Var(); }

  /// The same, in the type that the result is computed in.
  [[nodiscard]] Var working(int position = 0) const {
    return position < count_of(x) ? ops::cast(x[position], computed_as(result.dtype)) : Var();
  }

  /// An operand that may become the result as it is.
  [[nodiscard]] Var saturated(int position) const { return ops::saturated(x[position], result.dtype); }

  const Outcome& result;
  Vector<Var> x;
  Var smoothing;
};

struct Recipe {
  Signature signature;
  Outcome outcome;
  Var (*lower)(const Call&);
  const char* (*spelling)();
};

template <class Operation>
const char* spelling_of() {
  return __PRETTY_FUNCTION__;
}

/// `values` has one item for each argument, empty for a tag.
TINYGRAD_OUTLINE inline Var lower(const Recipe& recipe, bool no_grad, std::initializer_list<Var> values) {
  const Override as_when_written(thread_context().no_grad, no_grad);
  const Override lowered(thread_context().operation, recipe.spelling());
  const Var result =
      ops::unshared(ops::cast(recipe.lower(Call(recipe.signature, recipe.outcome, values)), recipe.outcome.dtype));
  ensure(result.shape() == recipe.outcome.shape, "an operation gives the shape that its rule promised");
  check_for_new_nan("", recipe.spelling(), result, values);
  return no_grad ? detach(result) : result;
}

// Argument-dependent lookup from users' code searches this namespace, so it has no functions but hidden friends.
namespace typed {

template <class Self, class Result>
class Operations;

/// The way into tensors and expressions for the rest of the library.
struct Access {
  template <class E>
  static Var lower(const E& x) {
    return x.lower();
  }
  template <class E>
  static constexpr int nodes = E::nodes;
  template <class Handle>
  static const Ref<Cell>& cell(const Handle& x) {
    return x.cell_;
  }
  template <class Handle>
  static Handle handle(Ref<Cell> cell) {
    return Handle(std::move(cell));
  }
};

/// An operand that is already in the graph, with its value of that moment.
struct Leaf {
  static constexpr int nodes = 1;
  [[nodiscard]] Var lower() const { return value; }
  Var value;
};

struct NoOperand {
  static constexpr int nodes = 0;
  static Var lower() { return {}; }
};

template <class T>
struct Describe {
  static constexpr Argument argument = [] {
    if constexpr (Scalar<T>) return Argument{.key = Key::number, .dtype = dtype_of<T>()};
    if constexpr (std::is_base_of_v<tag::Tag<Key::absent>, T>) return Argument{};
    if constexpr (requires { T::argument.key; }) return T::argument;
    return Argument{Key::unknown};
  }();
};

template <class T, i64... Dims>
struct Describe<Tensor<T, Dims...>> {
  static constexpr Argument argument{Key::tensor, {Dims...}, dtype_of<T>()};
};

/// One call of `Operation`, keyed by tensor types rather than expression types so that many expressions share it.
template <class Operation, class... Arguments>
struct Checked {
  static constexpr Argument arguments[] = {Describe<Arguments>::argument..., {}};
  static constexpr Outcome outcome = outcome_of(Signature(arguments), Operation::syntax, Operation::rule);
};

template <class Operation, class... Arguments>
struct Plan : Checked<Operation, Arguments...> {
  static constexpr Recipe recipe{Signature(Plan::arguments), Plan::outcome, Operation::lower, spelling_of<Operation>};
};

/// Stands for the plan of an expression that is already in the graph.
struct Recorded;

struct assignment {};

template <class Result, class How, class... Held>
class Expression : public Operations<Expression<Result, How, Held...>, Result> {
 public:
  explicit Expression(Held... operands) : operands_(std::move(operands)...) {}
  Expression(const Expression&) = default;
  Expression(Expression&&) noexcept = default;
  ~Expression() = default;

  /// There are no views: a slice that could be assigned to would leave its tensor unchanged.
  template <class Source>
  void operator=(const Source& source) const {  // NOLINT(misc-unconventional-assign-operator)
    assign(source);
  }
  template <class Source>
  void assign(const Source& /*source*/) const {
    report<std::conditional_t<true, assignment, Source>, Problem::expressions_cannot_be_assigned_to, Result>();
  }

 private:
  friend Access;
  static constexpr int nodes = (std::is_same_v<How, Recorded> ? 0 : 1) + (0 + ... + Access::nodes<Held>);

  [[nodiscard]] Var lower() const {
    return boost::hana::unpack(operands_, [&](const Held&... operands) {
      if constexpr (std::is_same_v<How, Recorded>) {
        return Access::lower(operands...);
      } else {
        return detail::lower(How::recipe, no_grad_, {Access::lower(operands)...});
      }
    });
  }

  boost::hana::basic_tuple<Held...> operands_;
  bool no_grad_ = thread_context().no_grad;
};

template <class T>
struct Shown {
  using type = T;
};

template <Expr E>
struct Shown<E> {
  using type = TensorOf<E>;
};

}  // namespace typed

/// How an argument appears in a plan and in an error.
template <class T>
using Shown = typename typed::Shown<T>::type;

/// Going through this makes Clang's errors show the extents, and not the expressions that gave them.
template <class T, i64... Dims>
struct Spelled {
  using type = Tensor<T, Dims...>;
};

// GCC 12 crashes on the partial specialisation that would do this.
template <class Source, int... Axes>
auto tensor_with_outcome(std::integer_sequence<int, Axes...>) ->
    typename Spelled<ElementOf<Source::outcome.dtype>, Source::outcome.shape[Axes]...>::type;

template <class Source>
using TensorFor =
    decltype(tensor_with_outcome<Source>(std::make_integer_sequence<int, Source::outcome.shape.size()>{}));

template <class T>
Var var_of(const T& x) {
  if constexpr (Expr<T>) {
    return typed::Access::lower(x);
  } else if constexpr (Scalar<T>) {
    return ops::number(number_from(x));
  } else if constexpr (std::is_same_v<T, label_smoothing>) {
    return ops::number(x.share);
  } else {
    return {};
  }
}

template <class Handle>
const Ref<Cell>& cell_of(const Handle& x) {
  return typed::Access::cell(x);
}

/// A new tensor, of a type that the caller knows to be right.
template <class Handle>
Handle tensor_of(const Var& x) {
  return typed::Access::handle<Handle>(make_cell(x));
}

/// `x` as an expression that is lowered once, however often it is used.
template <Expr E>
auto recorded(const E& x) {
  return typed::Expression<TensorOf<E>, typed::Recorded, typed::Leaf>({var_of(x)});
}

/// What a node keeps of an argument. Without a limit on size, the type of `h + f(h)` would double with each layer.
template <class T>
auto held(const T& x) {
  constexpr int most_nodes = 8;
  if constexpr (!TensorOrNumber<T> && !std::is_same_v<T, label_smoothing>) {
    return typed::NoOperand{};
  } else if constexpr (!Expr<T> || TensorHandle<T>) {
    return typed::Leaf{var_of(x)};
  } else if constexpr (typed::Access::nodes<T> == 1 || typed::Access::nodes<T> >= most_nodes) {
    return typed::Leaf{var_of(x)};
  } else {
    return x;
  }
}

/// Reports a mistake in a call, if there is one, and gives its outcome.
template <class Operation, class... Arguments>
constexpr auto check() {
  using Checked = typed::Checked<Operation, Shown<Arguments>...>;
  report<Operation, Checked::outcome.problem, Shown<Arguments>...>();
  return Checked{};
}

template <class Operation, class... Arguments>
auto build(const Arguments&... arguments) {
  using Plan = typed::Plan<Operation, Shown<Arguments>...>;
  report<Operation, Plan::outcome.problem, Shown<Arguments>...>();
  if constexpr (Operation::syntax.eager) {
    return typed::Expression<TensorFor<Plan>, typed::Recorded, typed::Leaf>(
        {lower(Plan::recipe, thread_context().no_grad, {var_of(arguments)...})});
  } else {
    return typed::Expression<TensorFor<Plan>, Plan, decltype(held(arguments))...>{held(arguments)...};
  }
}

/// The same as a tensor.
template <class Operation, class... Arguments>
auto build_tensor(const Arguments&... arguments) {
  const auto expression = build<Operation>(arguments...);
  return tensor_of<TensorOf<decltype(expression)>>(var_of(expression));
}

}  // namespace detail
}  // namespace tinygrad
