// Loop IR to one self-contained translation unit: C with vector extensions, or a GPU's language.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>

#include "tinygrad/compiler/render/c_expression.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Calls `action` for each statement in `body`, however deep.
template <class Action>
void for_each_statement(const Vector<Statement>& body, const Action& action) {
  for (const Statement& statement : body) {
    action(statement);
    for_each_statement(statement.body, action);
  }
}

inline bool has_barrier(const Vector<Statement>& body) {
  return any_of(body,
                [](const Statement& each) { return each.kind == Statement::Kind::barrier || has_barrier(each.body); });
}

/// The buffers that some function stores to.
inline Nodes written_by(const LoopProgram& program) {
  Nodes places;
  for (const Function& function : program.functions) {
    for_each_statement(function.body, [&](const Statement& statement) {
      for (const Node target : statement.targets) {
        if (statement.kind == Statement::Kind::assign && target->op == Op::load) places.push_back(target.buffer());
      }
    });
  }
  Nodes buffers = reachable(places);
  buffers.erase_if([](Node node) { return node->op != Op::buffer; });
  return buffers;
}

/// Where registers have 32 bits, indices do too, unless one of them or a part of its sum might not fit.
inline DType index_type_for(const LoopProgram& program, const Dialect& dialect) {
  if (!dialect.prefers_narrow_indices) return DType::i64;
  Nodes roots;
  for (const Function& function : program.functions) {
    roots = joined(std::move(roots), function.parameters);
    for_each_statement(function.body, [&](const Statement& statement) {
      roots = joined(joined(std::move(roots), statement.targets), statement.values);
    });
  }
  for (const Node node : reachable(roots)) {
    if (node.dtype() != DType::index) continue;
    const Sum sum(node);
    i64 size = std::abs(sum.constant);
    for (const auto [atom, factor] : sum.terms)
      size += std::abs(factor) * std::max(-atom->bounds.low, atom->bounds.high);
    if (size >= highest_of(DType::i32).bits) return DType::i64;
  }
  return DType::i32;
}

class Renderer {
 public:
  /// Several kernels may share a `prelude`. On a CPU the name of each function starts with `prefix`.
  Renderer(const LoopProgram& program, Prelude& prelude, std::string prefix)
      : program_(program),
        dialect_(prelude.dialect),
        prefix_(std::move(prefix)),
        buffers_(joined(program.arguments, program.scratch)),
        written_(joined(written_by(program), program.scratch)),
        prelude_(prelude) {
    prelude.index = index_type_for(program, dialect_);
  }

  /// On a CPU each takes the arguments, the scratch buffers and then its own parameters.
  std::string functions() && {
    for (const Function& function : program_.functions) {
      if (dialect_.is_for_gpus()) {
        print_gpu_entry(function);
      } else {
        print_function(function);
      }
    }
    return std::move(text_);
  }

 private:
  void line(const std::string& text) { text_.append(2 * depth_, ' ').append(text).append("\n"); }

  void print_block(const std::string& head, const Vector<Statement>& body, const Vector<std::string>& opening = {}) {
    line(head + " {");
    ++depth_;
    for (const std::string& text : opening) {
      if (!text.empty()) line(text);
    }
    for (const Statement& statement : body) print_statement(statement);
    --depth_;
    line("}");
  }

  [[nodiscard]] const char* qualifier_of(Node buffer) const { return written_.contains(buffer) ? "" : "const "; }

  void print_function(const Function& function) {
    Vector<std::string> parameters;
    for (const Node buffer : buffers_)
      parameters.push_back(text_of(qualifier_of(buffer), c_type(buffer->type), " restrict ", c_buffer_name(buffer)));
    for (const Node axis : function.parameters)
      parameters.push_back(text_of(prelude_.type(axis->type), " ", printer(axis).print()));
    temporaries_ = 0;
    line("");
    print_block(text_of(dialect_.subroutine, " ", prefix_, function.name, "(", comma_separated(parameters), ")"),
                function.body);
  }

  std::string element_type(Node buffer) {
    return prelude_.type({buffer.dtype() == DType::boolean ? DType::u8 : buffer.dtype()});
  }

  void print_gpu_entry(const Function& function) {
    Vector<std::string> parameters;
    Vector<std::string> opening;
    const bool waits = has_barrier(function.body);
    for (const Node buffer : program_.arguments) {
      // A barrier orders this thread's accesses against other threads'. `restrict` would let them move across it.
      const std::string_view promise = waits && written_.contains(buffer) ? "" : dialect_.unaliased;
      const std::string type = text_of(qualifier_of(buffer), element_type(buffer));
      const std::string position = text_of(parameters.size());
      parameters.push_back(spelled(dialect_.parameter, {type, c_buffer_name(buffer), position, promise}));
      opening.push_back(spelled(dialect_.binding, {type, c_buffer_name(buffer), position}));
    }
    if (!program_.scratch.empty()) opening.push_back(std::string(dialect_.scratch_start));
    const Vector<i64> offsets = scratch_offsets(program_);
    for (const Node buffer : program_.scratch) {
      opening.push_back(
          spelled(dialect_.scratch, {element_type(buffer), c_buffer_name(buffer), text_of(buffer_elements(buffer)),
                                     text_of(offsets[buffer_id(buffer)])}));
    }
    for (const Node axis : function.parameters) {
      const std::string index = prelude_.type(axis->type);
      opening.push_back(text_of("const ", index, " ", printer(axis).print(), " = (", index, ")",
                                axis == function.parameters[0] ? dialect_.task : dialect_.thread, ";"));
    }
    temporaries_ = 0;
    line("");
    print_block(spelled(dialect_.entry, {function.name, comma_separated(parameters), text_of(function.threads),
                                         text_of(function.least_groups)}),
                function.body, opening);
  }

  [[nodiscard]] bool is_idle(const Statement& statement) const {
    if (statement.kind == Statement::Kind::prefetch) return dialect_.prefetch.empty();
    if (statement.kind == Statement::Kind::branch && is_literal(statement.values[0], false)) return true;
    if (statement.kind != Statement::Kind::branch && statement.kind != Statement::Kind::loop) return false;
    return all_of(statement.body, [this](const Statement& each) { return is_idle(each); });
  }

  void print_statement(const Statement& statement) {
    if (is_idle(statement)) return;
    const Vector<std::string> values = evaluate(statement);
    switch (statement.kind) {
      case Statement::Kind::loop: {
        const std::string index = printer(statement.targets[0]).print();
        if (statement.detail > 0 && !dialect_.unroll.empty())
          line(spelled(dialect_.unroll, {text_of(statement.detail)}));
        return print_block(text_of("for (", prelude_.type({DType::index}), " ", index, " = ", values[0], "; ", index,
                                   " < ", values[1], "; ++", index, ")"),
                           statement.body);
      }
      case Statement::Kind::branch: return print_branch(values[0], statement.body);
      case Statement::Kind::declare: return print_declarations(statement.targets, values);
      case Statement::Kind::assign:
        for (int i = 0; i < values.size(); ++i) line(printer(statement.targets[i]).assignment(values[i]));
        return;
      case Statement::Kind::prefetch: {
        const bool is_early = static_cast<Fetch>(statement.detail) == Fetch::for_later;
        for (const std::string& pointer : values)
          line(spelled(dialect_.prefetch, {pointer, is_early ? "0" : "1", is_early ? "2" : "3"}));
        return;
      }
      case Statement::Kind::barrier: return line(std::string(dialect_.barrier));
      case Statement::Kind::copy:
        return line(text_of(prelude_.intrinsic("copy_async("), printer(statement.targets[0]).pointer(), ", ",
                            printer(statement.targets[1]).pointer(), ", ", values[0], ");"));
      case Statement::Kind::commit: return line(prelude_.intrinsic("commit_copies();"));
      case Statement::Kind::await: return line(text_of(prelude_.intrinsic("await_copies<"), statement.detail, ">();"));
      case Statement::Kind::call: {
        Vector<std::string> arguments;
        for (const Node buffer : buffers_) arguments.push_back(c_buffer_name(buffer));
        return line(text_of(prefix_, program_.functions[statement.detail].name, "(", comma_separated(arguments), ", ",
                            comma_separated(values), ");"));
      }
    }
  }

  void print_branch(const std::string& condition, const Vector<Statement>& body) {
    const std::string head = "if (" + condition + ")";
    if (!dialect_.ends_branches_together || !has_barrier(body)) return print_block(head, body);
    Vector<Statement> together = body;
    together.push_back({Statement::Kind::barrier, {}, {}, 0, {}});
    print_block(head, together);
  }

  void print_declarations(const Nodes& targets, const Vector<std::string>& values) {
    for (int i = 0; i < targets.size(); ++i) {
      const Node target = targets[i];
      const std::string name = printer(target).print();
      if (target->op == Op::variable) {
        line(text_of(target->type.pointer ? "const " : "", prelude_.type(target->type), " ", name, " = ", values[i],
                     ";"));
        continue;
      }
      const std::string array = text_of(c_type({target.dtype()}), " ", name, "[", buffer_elements(target), "]");
      line(buffer_space(target) == Space::zeros ? "static const " + array + " = {0};" : array + ";");
    }
  }

  ExpressionPrinter printer(Node node) {
    Vector<std::string> operands;
    for (const Node operand : node->operands) operands.push_back(texts_.at(operand->id));
    return {prelude_, node, std::move(operands)};
  }

  /// Whether the text of `reader` repeats that of an operand.
  static bool repeats(Node reader, int operand) {
    if (reader->op == Op::load) return elements_touched(reader) < reader->type.lanes;
    if (reader->op == Op::where) return operand == 0 && reader[0]->type.lanes > 1;
    return reader->op == Op::min || reader->op == Op::or_library ||
           (reader->op == Op::pack && reader->operands.size() == 1);
  }

  /// What `roots` need, operands first, taking from each strand of the assignment in turn.
  static Nodes interleaved(const Statement& statement, const Nodes& roots) {
    const int length = statement.values.size() / statement.detail;
    if (statement.detail == 1 || length == 0) return reachable(roots);
    Vector<Nodes> strands;
    for (int first = 0; first + length <= statement.values.size(); first += length) {
      strands.push_back(reachable({statement.values.begin() + first, statement.values.begin() + first + length}));
    }
    Nodes turns;
    for (int turn = 0; turn < strands[0].size(); ++turn) {
      for (const Nodes& strand : strands) {
        if (turn < strand.size()) turns.push_back(strand[turn]);
      }
    }
    return reachable(joined(turns, roots));
  }

  /// Prints the temporaries that `statement` needs, and returns the text of its values.
  Vector<std::string> evaluate(const Statement& statement) {
    constexpr std::size_t longest_inline = 60;
    Nodes roots = statement.values;
    for (const Node target : statement.targets) roots = joined(std::move(roots), target->operands);
    const Nodes nodes = statement.kind == Statement::Kind::assign ? interleaved(statement, roots) : reachable(roots);

    HashMap<int, int> uses;
    const bool several_writes = statement.kind == Statement::Kind::assign && statement.targets.size() > 1;
    for (const Node root : roots) uses[root->id] += several_writes || statement.kind == Statement::Kind::loop ? 2 : 1;
    for (const Node node : nodes) {
      for (int i = 0; i < node->operands.size(); ++i) uses[node[i]->id] += repeats(node, i) ? 2 : 1;
    }

    texts_ = {};
    for (const Node node : nodes) {
      std::string text = printer(node).print();
      // A float product has its own statement, or the compiler might fuse it with a sum.
      const bool is_product = node->op == Op::mul && is_float(node.dtype());
      if (!node->operands.empty() && (uses[node->id] > 1 || is_product || text.size() > longest_inline)) {
        const std::string name = text_of("t", temporaries_++);
        line(text_of("const ", prelude_.type(node->type), " ", name, " = ", text, ";"));
        text = name;
      }
      texts_[node->id] = std::move(text);
    }
    Vector<std::string> values;
    for (const Node value : statement.values) values.push_back(texts_.at(value->id));
    return values;
  }

  const LoopProgram& program_;
  const Dialect& dialect_;
  std::string prefix_;
  Nodes buffers_;
  Nodes written_;
  Prelude& prelude_;
  std::string text_;
  std::size_t depth_ = 0;
  int temporaries_ = 0;
  HashMap<int, std::string> texts_;  ///< of the nodes of the current statement
};

/// Gives a CPU's `function` the signature that `Launch` describes.
inline std::string c_entry(const LoopProgram& program, const Function& function) {
  Vector<std::string> arguments(program.arguments.size());
  for (int i = 0; i < arguments.size(); ++i) arguments[i] = text_of("arguments[", i, "]");
  const Vector<i64> offsets = scratch_offsets(program);
  for (int i = 0; i < program.scratch.size(); ++i)
    arguments.push_back(text_of("(void*)((char*)scratch + ", offsets[i], ")"));
  return text_of("\nvoid ", function.name, "(void* const* arguments, i64 task, void* scratch) {\n  do_", function.name,
                 "(", comma_separated(arguments), ", task);\n}\n");
}

inline std::string render(const LoopProgram& program, Language language) {
  Prelude prelude(dialect_of(language));
  std::string text = Renderer(program, prelude, "do_").functions();
  for (const Function& function : program.functions) {
    if (language == Language::c && function.tasks > 0) text += c_entry(program, function);
  }
  return text_of(prelude.dialect.preamble, prelude.text(), text);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
