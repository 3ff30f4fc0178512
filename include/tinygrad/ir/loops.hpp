// The loop IR: a tree of statements over interned expressions. Every tiling makes it, and one renderer prints it.
#pragma once

#include <string>
#include <utility>

#include "tinygrad/ir/scalar.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

enum class Fetch : std::uint8_t { for_writing, for_later };

/// Expressions are shared only within a statement, so a variable or a load always means its value at that statement.
struct Statement {
  enum class Kind : std::uint8_t {
    loop,      ///< `targets[0]` runs from `values[0]` up to `values[1]`
    branch,    ///< runs the body if `values[0]`
    declare,   ///< the variables in `targets` start as `values`; a local array has no value
    assign,    ///< evaluates all `values`, then writes all `targets`: variables or loads
    prefetch,  ///< of the pointers in `values`; `detail` is a Fetch
    call,      ///< function number `detail`, with `values` for its parameters
    barrier,   ///< waits for the group's other threads, and for their writes
    copy,      ///< starts to copy `values[0]` bytes of the vector `targets[1]` to `targets[0]`; the rest are zeros
    commit,    ///< ends a batch of copies
    await,     ///< waits until at most `detail` batches are under way
  };

  Kind kind = Kind::assign;
  Nodes targets;
  Nodes values;
  int detail = 0;  ///< for a loop, how often to unroll it; for an assignment, how many like parts to interleave
  Vector<Statement> body;
};

struct Function {
  std::string name;
  Nodes parameters;  ///< axes; an entry has its task and, on a GPU, its thread. Every function sees all buffers.
  Vector<Statement> body;
  i64 tasks = 0;  ///< above 0 for an entry
  int threads = 1;
  int least_groups = 1;  ///< how many groups should fit in a compute unit's registers
};

/// One kernel, tiled. Its entries are launched in order.
struct LoopProgram {
  Nodes arguments;             ///< buffers
  Nodes scratch;               ///< buffers that each running task has to itself
  Vector<Function> functions;  ///< each calls only earlier ones
  Node workspace = {};         ///< the argument, if any, that the tiling has added to the kernel's own
  Ints workspace_format = {};  ///< what decides where a packed B has each element
};

inline constexpr i64 scratch_alignment = 64;

/// Where each scratch buffer starts, and last how many bytes they take together.
inline Vector<i64> scratch_offsets(const LoopProgram& program) {
  Vector<i64> offsets{0};
  for (const Node buffer : program.scratch)
    offsets.push_back(offsets.back() + round_up(buffer_bytes(buffer), scratch_alignment));
  return offsets;
}

/// Writes one function from top to bottom. `loop` and `when` open a block, which the enclosing `Nest` closes.
class FunctionBuilder {
 public:
  static constexpr int first_axis_id = 32;  // after the kernel's own
  static constexpr int lane_axis_id = 63;

  class Nest {
   public:
    explicit Nest(FunctionBuilder& builder) : builder_(builder), depth_(builder.open_.size()) {}
    Nest(const Nest&) = delete;
    Nest& operator=(const Nest&) = delete;
    ~Nest() { builder_.open_.resize(depth_); }

   private:
    FunctionBuilder& builder_;
    int depth_;
  };

  FunctionBuilder(Graph& graph, std::string name) : graph_(graph) { function_.name = std::move(name); }

  [[nodiscard]] Graph& graph() const { return graph_; }
  [[nodiscard]] Node index(i64 value) const { return index_constant(graph_, value); }

  /// A parameter that takes the values from `first` to `last`.
  Node parameter(i64 first, i64 last) {
    const Node axis = new_axis(first, last);
    function_.parameters.push_back(axis);
    return first == last ? index(first) : axis;
  }

  /// Makes this function an entry.
  Node task(i64 tasks) {
    function_.tasks = tasks;
    return parameter(0, tasks - 1);
  }

  /// Makes each task a group of threads.
  Node thread(int threads, int least_groups = 1) {
    function_.threads = threads;
    function_.least_groups = least_groups;
    return parameter(0, threads - 1);
  }

  Node loop(i64 count, int unroll = 0) { return loop(index(0), index(count), unroll); }

  TINYGRAD_OUTLINE Node loop(Node begin, Node end, int unroll = 0) {
    if ((end - begin)->bounds.high <= 1) {
      when(begin < end);
      return begin;
    }
    const Node axis = new_axis(begin->bounds.low, end->bounds.high - 1);
    open({Statement::Kind::loop, {axis}, {begin, end}, unroll, {}});
    return axis;
  }

  /// Loops over piece number `piece` of 0, ..., total - 1.
  Node loop_piece(Node piece, i64 length, const Operand& total) {
    return loop(piece * length, minimum(piece * length + length, total));
  }

  TINYGRAD_OUTLINE void when(Node condition) {
    if (!is_true(condition)) open({Statement::Kind::branch, {}, {condition}, 0, {}});
  }

  /// A variable for each of `values`. One of index type must stay within `bounds`.
  TINYGRAD_OUTLINE Nodes declare(const Nodes& values, Bounds bounds = {}) {
    Nodes variables;
    for (const Node value : values) {
      variables.push_back(graph_.make(Op::variable, value->type, {}, {next_variable_++, bounds.low, bounds.high}));
    }
    add({Statement::Kind::declare, variables, values, 0, {}});
    return variables;
  }

  Node declare_array(DType dtype, i64 elements, Space space = Space::local) {
    const Node array = make_buffer(graph_, next_variable_++, dtype, elements, space);
    add({Statement::Kind::declare, {array}, {}, 0, {}});
    return array;
  }

  TINYGRAD_OUTLINE void assign(Nodes targets, Nodes values, int strands = 1) {
    if (!targets.empty()) add({Statement::Kind::assign, std::move(targets), std::move(values), strands, {}});
  }
  void prefetch(Nodes pointers, Fetch purpose = Fetch::for_writing) {
    add({Statement::Kind::prefetch, {}, std::move(pointers), static_cast<int>(purpose), {}});
  }
  void call(int function, Nodes arguments) { add({Statement::Kind::call, {}, std::move(arguments), function, {}}); }
  void barrier() { add({Statement::Kind::barrier, {}, {}, 0, {}}); }
  void copy(Node to, Node from, Node bytes) {
    add({Statement::Kind::copy, {to, from}, {select(from.mask(), bytes, 0)}, 0, {}});
  }
  void commit() { add({Statement::Kind::commit, {}, {}, 0, {}}); }
  void await(int pending) { add({Statement::Kind::await, {}, {}, pending, {}}); }

  /// Appends the function to `program` and returns its number.
  int finish(LoopProgram& program) {
    program.functions.push_back(std::move(function_));
    return program.functions.size() - 1;
  }

 private:
  Node new_axis(i64 first, i64 last) {
    const int id = first_axis_id + function_.parameters.size() + open_.size();
    ensure(id < lane_axis_id, "loops nest no deeper than there are axis ids");
    return graph_.make(Op::axis, {DType::index}, {}, {id, first, last});
  }

  TINYGRAD_OUTLINE Statement& add(Statement statement) {
    return (open_.empty() ? function_.body : open_.back()->body).push_back(std::move(statement));
  }
  void open(Statement block) { open_.push_back(&add(std::move(block))); }

  Graph& graph_;
  Function function_;
  Vector<Statement*> open_;  ///< Only the innermost grows, so these stay valid.
  int next_variable_ = 0;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
