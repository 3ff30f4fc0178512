// What a routine is written against. It says once what happens to one item of a batch, and which of its loops have
// independent steps. A team turns that into code for a CPU's lanes, or for the threads of a GPU's group.
#pragma once

#include <string>

#include "tinygrad/compiler/codegen/walk.hpp"
#include "tinygrad/ir/routine.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::routines {

using Stores = Vector<Store>;

/// What a team is given, and adds its function to.
struct RoutineJob {
  const Kernel& kernel;
  const Target& target;
  const std::string& name;
  int lanes;  ///< in a CPU's vectors
  LoopProgram& program;
};

/// A view of an item's working memory.
struct Matrix {
  /// A load, or the target of a store.
  Node operator()(const Operand& row, const Operand& column) const {
    return load(buffer, origin + row.beside(origin) * row_stride + column.beside(origin) * column_stride);
  }

  [[nodiscard]] Matrix transposed() const { return {buffer, origin, columns, rows, column_stride, row_stride}; }

  [[nodiscard]] Matrix some_columns(i64 first, i64 count) const {
    return {buffer, origin + first * column_stride, rows, count, row_stride, column_stride};
  }

  Node buffer;
  Node origin;
  i64 rows;
  i64 columns;
  i64 row_stride;
  i64 column_stride;
};

/// A matrix in one of the kernel's tensors: an expression in the batch axes and two of its own.
struct MatrixInTensor {
  [[nodiscard]] i64 rows() const { return extent_of(row); }
  [[nodiscard]] i64 columns() const { return extent_of(column); }

  [[nodiscard]] Node at(const Point& item, Node i, Node j) const { return item.with(row, i).with(column, j)(element); }

  /// Counted row-major.
  [[nodiscard]] Node at(const Point& item, Node position) const {
    return at(item, position / columns(), position % columns());
  }

  Node element;
  Node row;
  Node column;
};

/// All threads of a group run the code that is outside `apart` and `each`, so only those two may write working memory.
/// Variables are each thread's own.
class Team {
 public:
  using Element = FunctionRef<Node(Node row, Node column)>;

  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  virtual ~Team() = default;

  [[nodiscard]] i64 setting() const { return store_.value->attributes[RoutineAttribute::setting]; }
  [[nodiscard]] DType dtype() const { return store_.value.dtype(); }
  [[nodiscard]] int operands() const { return store_.value->operands.size() / 3 - 1; }
  [[nodiscard]] MatrixInTensor operand(int position) const {
    return {store_.value[3 * position], store_.value[3 * position + 1], store_.value[3 * position + 2]};
  }
  [[nodiscard]] MatrixInTensor result() const {
    return {store_.target, operand(operands()).row, operand(operands()).column};
  }

  [[nodiscard]] Node index(const Operand& value) const { return value.beside(index_constant(kernel_.graph(), 0)); }
  [[nodiscard]] Node number(double value) const { return constant_like(store_.value, value); }

  /// An element of an operand, straight from its tensor.
  [[nodiscard]] Node given(int position, const Operand& row, const Operand& column) const {
    return operand(position).at(item_, index(row), index(column));
  }

  /// New working memory, which holds anything.
  virtual Matrix matrix(i64 rows, i64 columns) = 0;

  /// Whether `each` and `totals` go in vectors, and so want neighbours in memory.
  [[nodiscard]] virtual bool has_vectors_in_loops() const { return false; }

  /// Copies an operand into the first rows and columns of `into`.
  virtual void read(int position, const Matrix& into) {
    const MatrixInTensor source = operand(position);
    each_element(source.rows(), source.columns(), [&](Node i, Node j) {
      return Store{into(i, j), source.at(item_, i, j)};
    });
  }

  /// Writes a matrix, row-major, to the elements of the result from `start` on.
  virtual void write(i64 start, i64 rows, i64 columns, Element value) {
    each_element(rows, columns, [&](Node i, Node j) {
      return Store{result().at(item_, i * columns + j + start), value(i, j)};
    });
  }

  /// A variable.
  virtual Node hold(Node value) = 0;

  /// Evaluates all values, then writes all targets: variables, or inside `apart` also working memory.
  virtual void set(const Stores& stores) = 0;

  void in_order(const Operand& begin, const Operand& end, FunctionRef<void(Node)> step) {
    const FunctionBuilder::Nest nest(builder());
    step(builder().loop(index(begin), index(end)));
  }

  /// Steps that touch nothing that another writes.
  virtual void apart(const Operand& begin, const Operand& end, FunctionRef<void(Node)> step) {
    in_order(begin, end, step);
  }

  /// The same for steps that are one statement each.
  virtual void each(const Operand& begin, const Operand& end, FunctionRef<Stores(Node)> step) {
    apart(begin, end, [&](Node i) { set(step(i)); });
  }

  void each_element(i64 rows, i64 columns, FunctionRef<Store(Node, Node)> store) {
    if (columns > 2) return each(0, rows * columns, [&](Node at) { return Stores{store(at / columns, at % columns)}; });
    each(0, rows, [&](Node i) {
      Stores stores;
      for (i64 j = 0; j < columns; ++j) stores.push_back(store(i, index(j)));
      return stores;
    });
  }

  /// A variable for each of several sums or maxima, which start from 0.
  virtual Nodes totals(Op combiner, const Operand& begin, const Operand& end, FunctionRef<Nodes(Node)> terms) {
    Nodes sums = terms(index(begin));
    for (Node& sum : sums) sum = hold(number(0));
    accumulate(combiner, sums, begin, end, terms);
    return sums;
  }

  Node total(Op combiner, const Operand& begin, const Operand& end, FunctionRef<Node(Node)> term) {
    return totals(combiner, begin, end, [&](Node i) { return Nodes{term(i)}; })[0];
  }

  /// Runs `body` if `condition` holds, and perhaps also if it holds for another item.
  void perhaps(Node condition, FunctionRef<void()> body) {
    const FunctionBuilder::Nest nest(builder());
    builder().when(for_any_item(condition));
    body();
  }

 protected:
  explicit Team(const Kernel& kernel) : kernel_(kernel), store_(kernel.stores[0]), items_(volume(kernel.outer)) {}

  virtual FunctionBuilder& builder() = 0;
  virtual Node for_any_item(Node condition) = 0;

  static Node with_term(Op combiner, Node sum, Node term) {
    return combiner == Op::add && term->op == Op::mul ? fused(term[0], term[1], sum) : apply(combiner, sum, term);
  }

  void accumulate(Op combiner, const Nodes& sums, const Operand& begin, const Operand& end,
                  FunctionRef<Nodes(Node)> terms) {
    in_order(begin, end, [&](Node i) {
      Stores stores;
      for (const Node term : terms(i)) {
        const Node sum = sums[stores.size()];
        stores.push_back({sum, with_term(combiner, sum, term)});
      }
      set(stores);
    });
  }

  [[nodiscard]] Point item_at(Node position) const { return Point().with_flat(kernel_.outer, position); }

  const Kernel& kernel_;
  const Store& store_;
  i64 items_;
  Point item_;
};

using Algorithm = void (*)(Team&);

}  // namespace tinygrad::detail::routines
TINYGRAD_END_COLD
