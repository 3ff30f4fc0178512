// A step's graph in Graphviz's language, with a box around the operations of each kernel.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/compiler/compile.hpp"
#include "tinygrad/io/messages.hpp"
#include "tinygrad/jit/labels.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Graphviz reads escapes and HTML entities even between quotes. Each of `lines` shows as the text that it is.
inline std::string dot_label(const Vector<std::string>& lines) {
  std::string label;
  for (const std::string& line : lines) {
    label += label.empty() ? "label=\"" : "\\n";
    for (const char c : io::printable(line))
      label += c == '&' ? "&amp;" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string(1, c);
  }
  return label + '"';
}

class GraphDrawing {
 public:
  GraphDrawing(const Recording& recording, const Schedule& schedule, TensorLabels& labels)
      : recording_(recording), schedule_(schedule), labels_(labels) {
    for (int group = 0; group < schedule.groups.size(); ++group) {
      for (const Node tensor : schedule.groups[group]) owners_[tensor->id] = group;
    }
  }

  std::string draw() && {
    // The stages that only prepare another's tensor, such as the parts of a join, share its box.
    HashMap<int, Vector<std::string>> kernels;
    for (const Kernel& kernel : schedule_.kernels) {
      const Nodes& tensors = schedule_.groups[kernel.group];
      const bool owns_one = any_of(tensors, [&](Node tensor) { return owners_.at(tensor->id) == kernel.group; });
      kernels[owns_one ? kernel.group : owners_.at(tensors[0]->id)].push_back(kernel_name(kernel));
    }
    for (int group = 0; group < schedule_.groups.size(); ++group) {
      if (kernels.contains(group)) draw_box(group, kernels[group]);
    }
    for (int output = 0; output < recording_.returned; ++output) draw_output(output, text_of("result", output));
    for (const Recording::Effect& effect : recording_.effects) {
      if (effect.output != Recording::none) draw_output(effect.output, labels_.of_port(recording_, effect.port));
    }
    return text_of(
        "digraph step {\n  graph [fontname=Helvetica, fontsize=11, nodesep=0.25, ranksep=0.3, "
        "style=\"rounded,filled\", "
        "color=\"#7a93b8\", fillcolor=\"#eaf0f9\", labeljust=l];\n"
        "  node [fontname=Helvetica, fontsize=11, shape=box, style=\"rounded,filled\", fillcolor=white, height=0.3];\n"
        "  edge [arrowsize=0.6];\n",
        boxes_, outside_, edges_, "}\n");
  }

 private:
  static constexpr int no_group = -1;

  /// These only renumber elements, and there are more of them than of all the rest.
  static bool is_left_out(Node node) { return node->op == Op::reshape || node->op == Op::expand; }

  static std::string type_of(Node node) { return text_of(node.dtype(), node->shape); }

  static std::string constant_text(Node constant) {
    const Number number = number_of(constant);
    if (constant.dtype() == DType::f32) return text_of(static_cast<float>(number.real()));
    return is_float(constant.dtype()) ? text_of(number.real()) : text_of(number.bits);
  }

  void draw_box(int group, const Vector<std::string>& kernels) {
    boxes_ += text_of("  subgraph cluster_", group, " {\n    ", dot_label(kernels), ";\n");
    for (const Node tensor : schedule_.groups[group]) {
      if (owners_.at(tensor->id) == group) drawn(tensor, group);
    }
    boxes_ += "  }\n";
  }

  void draw_output(int output, const std::string& name) {
    const std::string source = drawn(schedule_.output_tensors[output], no_group);
    outside_ += text_of("  out", output, " [", dot_label({name}), ", fillcolor=\"#dcefdc\"];\n");
    edges_ += text_of("  ", source, " -> out", output, ";\n");
  }

  /// Draws `node` as `reader` sees it, unless that is done, and returns its name. What is not stored appears in each
  /// kernel that computes it. A kernel's expressions are of bounded depth, so this may recurse.
  std::string drawn(Node node, int reader) {
    const bool is_stored = owners_.contains(node->id);
    if (!is_stored && is_left_out(node)) return drawn(node[0], reader);
    int group = is_stored ? owners_.at(node->id) : reader;
    if (node->op == Op::input) group = no_group;
    const auto [known, is_new] = names_.insert({node->id, group});
    if (is_new) known = text_of("n", names_.size() - 1);
    std::string name = known;
    if (!is_new) return name;
    if (node->op == Op::input) {
      const int port = recording_.inputs[position_of(node)].port;
      const std::string label = port == Recording::none ? "data" : labels_.of_port(recording_, port);
      outside_ += text_of("  ", name, " [", dot_label({label, type_of(node)}), ", fillcolor=\"#fdf3d8\"];\n");
      return name;
    }
    std::string title(info(node->op).name);
    if (node->op == Op::constant) title = constant_text(node);
    if (node->op == Op::reduce || node->op == Op::scan) title += text_of(' ', info(combiner_of(node)).name);
    Vector<std::string> operands;  // Constants are written in, and the rest come by an edge.
    for (Node operand : node->operands) {
      while (is_left_out(operand) && !owners_.contains(operand->id)) operand = operand[0];
      if (operand->op == Op::constant && !owners_.contains(operand->id)) {
        operands.push_back(constant_text(operand));
      } else {
        operands.push_back("_");
        const std::string source = drawn(operand, group);
        edges_ += text_of("  ", source, " -> ", name, ";\n");
      }
    }
    if (operands != Vector<std::string>(operands.size(), "_")) title += "(" + comma_separated(operands) + ")";
    const std::string label = dot_label(is_stored ? Vector{title, type_of(node)} : Vector{title});
    (group == reader && group != no_group ? boxes_ : outside_) += text_of("    ", name, " [", label, "];\n");
    return name;
  }

  const Recording& recording_;
  const Schedule& schedule_;
  TensorLabels& labels_;
  HashMap<int, int> owners_;                 ///< by a stored tensor's id, the group that completes it
  HashMap<Vector<i64>, std::string> names_;  ///< by a tensor's id and a group
  std::string boxes_;
  std::string outside_;
  std::string edges_;
};

TINYGRAD_API std::string draw_recorded(const Vector<NamedCell>& names, const Cells& arguments,
                                       const TracedCall& callable) {
  if (thread_context().recording != 0) fail("to_graphviz", "cannot be called while jit records");
  for (const Ref<Cell>& argument : arguments) require_handle(argument);
  TensorLabels labels("to_graphviz", names);
  const Ref<Recording> recording = labels.record(arguments, callable);
  const Schedule schedule =
      make_schedule(recording->computation, options_for(opened(*recording->device)), recording->row_major_inputs());
  return GraphDrawing(*recording, schedule, labels).draw();
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
