// Graphs as the compiler takes them, for tests that need no device.
#pragma once

#include "tinygrad/compiler/compile.hpp"
#include "tinygrad/engine/running/buffer.hpp"
#include "tinygrad/graph/translate.hpp"

namespace tinygrad::detail {

struct CompilerInput {
  Computation computation;
  Vector<InputLayout> layouts;

  /// The inputs of `roots` are realized, or are the row-major placeholders of a recording.
  explicit CompilerInput(const Values& roots) {
    Translator graph(thread_context().recording);
    graph.append(roots);
    for (const Ref<Value>& root : roots) graph.computation.outputs.push_back({graph.step_of(root)});
    for (const Link input : graph.inputs)
      layouts.push_back({input->buffer ? input->buffer->order : row_major(input->shape.size())});
    computation = graph.computation;
  }

  [[nodiscard]] Schedule schedule(const CompileOptions& options) const {
    return make_schedule(computation, options, layouts);
  }

  [[nodiscard]] Program program(const CompileOptions& options) const { return compile(computation, options, layouts); }
};

}  // namespace tinygrad::detail
