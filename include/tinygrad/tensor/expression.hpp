// Expression templates. `build` checks a call of one of the operations in calls/ at compile time, and makes a node.
// Lowering a node calls plain functions, so templates end here.
#pragma once

#include <boost/hana/basic_tuple.hpp>
#include <boost/hana/unpack.hpp>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "tinygrad/calls/recipe.hpp"
#include "tinygrad/calls/values.hpp"
#include "tinygrad/tensor/tags.hpp"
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

namespace calls {

struct AlreadyReported {};

/// An operation whose mistakes follow from one that has been reported. It is not in `detail` itself, which
/// would then be searched by argument-dependent lookup on the expressions that name it.
template <class Operation>
struct Quiet : Operation, AlreadyReported {};

}  // namespace calls

// Where a mistake is a habit from PyTorch, these follow the arguments, and say what to write.
template <class Example>
struct write_as_in;

namespace advice {
template <class Selection>
struct slice;
struct declare_a_Tensor_not_auto_or_use_with_slice;
}  // namespace advice

/// The tag that an operation takes where PyTorch takes an integer, or void.
template <class Operation, class... Arguments>
auto tag_for_integer() {
  if constexpr (requires { Operation::syntax; } && (std::is_integral_v<Arguments> || ...)) {
    constexpr auto takes = [](Key key) {
      return Operation::syntax.required.contains(key) || Operation::syntax.optional.contains(key);
    };
    if constexpr (takes(Key::shape)) {
      return tag::shape<2, 3>{};
    } else if constexpr (takes(Key::top)) {
      return tag::top<5>{};
    } else if constexpr (takes(Key::kernel)) {
      return tag::kernel<2>{};
    } else if constexpr (takes(Key::axis)) {
      return tag::axis<1>{};
    }
  }
}

template <class Operation, Problem problem, class... Arguments>
constexpr void report() {
  if constexpr (problem != Problem::none) {
    if constexpr (!std::is_base_of_v<calls::AlreadyReported, Operation>) {
      using Tag = decltype(tag_for_integer<Operation, Arguments...>());
      using Mistake = std::conditional_t<problem == Problem::unexpected_argument && !std::is_void_v<Tag>,
                                         mistake<Operation, problem, Arguments..., write_as_in<Tag>>,
                                         mistake<Operation, problem, Arguments...>>;
      [[maybe_unused]] const Report<Mistake> here{};
    }
  }
}

template <class Tree, class... Unshaped>
Tree tree_of(const Recipe& recipe, const Unshaped&... arguments);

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
  template <class Holder>
  static const auto& tree(const Holder& x) {
    return x.tree_;
  }
  template <class Holder>
  static const Ref<Cell>& cell(const Holder& x) {
    return x.cell_;
  }
  template <class Handle>
  static Handle handle(Ref<Cell> cell) {
    return Handle(std::move(cell));
  }
};

// The nodes of an expression's tree. Their types hold no shapes, so that all shapes share their code, Hana's included:
// that of `(x + 1).relu()` is Branch<calls::relu, Branch<calls::add, Leaf, Leaf>> for any tensor x.

/// An operand that is already in the graph, with its value of that moment.
struct Leaf {
  static constexpr int nodes = 1;
  [[nodiscard]] Var lower() const { return value; }
  Var value;
};

/// Stands for a tag, as the recipe has all that it says.
struct NoOperand {
  static constexpr int nodes = 0;
  static Var lower() { return {}; }
};

template <class Operation, class... Held>
class Branch {
 public:
  static constexpr int nodes = (1 + ... + Held::nodes);

  explicit Branch(const Recipe& recipe, Held... operands) : recipe_(&recipe), operands_(std::move(operands)...) {}

  [[nodiscard]] TINYGRAD_OUTLINE Var lower() const {
    return boost::hana::unpack(
        operands_, [this](const Held&... operands) { return lower_call(*recipe_, no_grad_, {operands.lower()...}); });
  }

 private:
  const Recipe* recipe_;
  boost::hana::basic_tuple<Held...> operands_;
  bool no_grad_ = thread_context().no_grad;
};

/// All that an expression holds. It is a base, so that what takes an expression need not know its shape. Whatever is
/// inlined here would be compiled again for each shape.
template <class Tree>
class TreeHolder {
 protected:
  TINYGRAD_OUTLINE explicit TreeHolder(const Var& value) : tree_{value} {}
  template <class... Unshaped>
  TINYGRAD_OUTLINE explicit TreeHolder(const Recipe& recipe, const Unshaped&... arguments)
      : tree_(tree_of<Tree>(recipe, arguments...)) {}
  TreeHolder(const TreeHolder&) = default;
  TreeHolder(TreeHolder&&) noexcept = default;
  TINYGRAD_OUTLINE ~TreeHolder() = default;

 private:
  friend Access;
  Tree tree_;
};

/// Likewise, all that a tensor holds.
class CellHolder {
 protected:
  explicit CellHolder(Ref<Cell> cell) : cell_(std::move(cell)) {}
  TINYGRAD_OUTLINE explicit CellHolder(const Var& value) : cell_(make_cell(value)) {}
  template <class Tree>
  TINYGRAD_OUTLINE explicit CellHolder(const TreeHolder<Tree>& expression)
      : cell_(make_cell(Access::tree(expression).lower())) {}

 private:
  friend Access;
  Ref<Cell> cell_;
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
struct CheckedRecipe : Checked<Operation, Arguments...> {
  static constexpr Recipe recipe{Operation::name, Signature(CheckedRecipe::arguments), CheckedRecipe::outcome,
                                 Operation::lower};
};

struct assignment {};

template <class Result, class Tree>
class Expression : public Operations<Expression<Result, Tree>, Result>, public TreeHolder<Tree> {
 public:
  explicit Expression(const Var& value) : TreeHolder<Tree>(value) {}
  template <class... Unshaped>
  explicit Expression(const Recipe& recipe, const Unshaped&... arguments) : TreeHolder<Tree>(recipe, arguments...) {}
  Expression(const Expression&) = default;
  Expression(Expression&&) noexcept = default;
  ~Expression() = default;

  /// There are no views: a slice that could be assigned to would leave its tensor unchanged.
  template <class Source>
  void operator=(const Source& source) const {  // NOLINT(misc-unconventional-assign-operator)
    assign(source);
  }
  void operator=(const Expression& source) const { assign(source); }  // NOLINT(misc-unconventional-assign-operator)
  template <class Source>
  void assign(const Source& /*source*/) const {
    report<std::conditional_t<true, assignment, Source>, Problem::expressions_cannot_be_assigned_to, Result,
           advice::declare_a_Tensor_not_auto_or_use_with_slice>();
  }
  void operator+=(const auto& source) const { assign(source); }
  void operator-=(const auto& source) const { assign(source); }
  void operator*=(const auto& source) const { assign(source); }
  void operator/=(const auto& source) const { assign(source); }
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

inline const Ref<Cell>& cell_of(const typed::CellHolder& x) { return typed::Access::cell(x); }

// The value of an argument. A tag has none.

inline Var var_of(const typed::CellHolder& x) { return read(cell_of(x)); }
template <class Tree>
Var var_of(const typed::TreeHolder<Tree>& x) {
  return typed::Access::tree(x).lower();
}
template <Scalar T>
Var var_of(T x) {
  return user_number(number_from(x));
}
inline Var var_of(const label_smoothing& x) { return user_number(x.share); }
inline Var var_of(const score_scale& x) { return user_number(x.factor); }
inline Var var_of(typed::NoOperand /*tag*/) { return {}; }

// An argument without its shape, or without its values if it is a tag.

inline const typed::CellHolder& unshaped(const typed::CellHolder& x) { return x; }
template <class Tree>
const typed::TreeHolder<Tree>& unshaped(const typed::TreeHolder<Tree>& x) {
  return x;
}
template <class T>
requires(!Expr<T>) auto unshaped([[maybe_unused]] const T& x) {
  if constexpr (Scalar<T> || std::is_same_v<T, label_smoothing> || std::is_same_v<T, score_scale>) {
    return x;
  } else {
    return typed::NoOperand{};
  }
}

/// A new tensor, of a type that the caller knows to be right.
template <class Handle>
Handle tensor_of(const Var& x) {
  return typed::Access::handle<Handle>(make_cell(x));
}

/// `x` as an expression that is lowered once, however often it is used.
template <Expr E>
auto recorded(const E& x) {
  return typed::Expression<TensorOf<E>, typed::Leaf>(var_of(x));
}

// What a branch keeps of an unshaped argument.

template <class T>
typed::Leaf held(const T& x) {
  return {var_of(x)};
}
inline typed::NoOperand held(typed::NoOperand tag) { return tag; }

/// Without a limit on size, the type of `h + f(h)` would double with each layer.
inline constexpr int most_held_nodes = 8;

template <class Tree>
requires(Tree::nodes < most_held_nodes) Tree held(const typed::TreeHolder<Tree>& x) { return typed::Access::tree(x); }

/// A call that is to be a leaf joins the graph at once.
template <class Tree, class... Unshaped>
Tree tree_of(const Recipe& recipe, const Unshaped&... arguments) {
  if constexpr (std::is_same_v<Tree, typed::Leaf>) {
    return {lower_call(recipe, thread_context().no_grad, {var_of(arguments)...})};
  } else {
    return Tree{recipe, held(arguments)...};
  }
}

/// Reports a mistake in a call, if there is one, and gives its outcome.
template <class Operation, class... Arguments>
constexpr auto check() {
  using Checked = typed::Checked<Operation, Shown<Arguments>...>;
  report<Operation, Checked::outcome.problem, Shown<Arguments>...>();
  return Checked{};
}

/// Checks a call and makes its expression. Each new shape instantiates this, so it passes the work on at once.
template <class Operation, class... Arguments>
auto build(const Arguments&... arguments) {
  using CheckedRecipe = typed::CheckedRecipe<Operation, Shown<Arguments>...>;
  if constexpr (CheckedRecipe::outcome.problem != Problem::none)
    report<Operation, CheckedRecipe::outcome.problem, Shown<Arguments>...>();
  using Branch = typed::Branch<Operation, decltype(held(unshaped(arguments)))...>;
  using Tree = std::conditional_t<Operation::syntax.eager, typed::Leaf, Branch>;
  return typed::Expression<TensorFor<CheckedRecipe>, Tree>(CheckedRecipe::recipe, unshaped(arguments)...);
}

/// The same as a tensor.
template <class Operation, class... Arguments>
auto build_tensor(const Arguments&... arguments) {
  const auto expression = build<Operation>(arguments...);
  return tensor_of<TensorOf<decltype(expression)>>(var_of(expression));
}

}  // namespace detail
}  // namespace tinygrad
