// The primitive for algorithms that are no loop nest, such as a factorisation. It turns the matrices of each item of a
// batch into one matrix, and names the function that writes its kernel. So the compiler knows none of those functions,
// and a program builds only the ones that it uses.
#pragma once

#include <string>

#include "tinygrad/base/target.hpp"
#include "tinygrad/ir/kernel.hpp"
#include "tinygrad/ir/loops.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// `lanes` are those of a CPU's vectors.
using RoutineWriter = LoopProgram (*)(const Kernel& kernel, const Nodes& arguments, const Target& target,
                                      const std::string& name, int lanes);

struct RoutineAttribute {
  enum : int {
    writer,             ///< the bits of a RoutineWriter
    rows_before_items,  ///< whether the result's rows come before the last batch axis in memory
    setting,            ///< whose meaning is the writer's
    count,
  };
};

/// In a kernel the node has three operands for each of its tensors, the result last: an element, and the axes of its
/// row and column. Those of the operands have the highest ids, and are none of the kernel's own.
inline constexpr int most_routine_operands = 3;
inline constexpr int first_routine_axis = Kernel::most_axes - 2 * most_routine_operands;

TINYGRAD_INLINE inline RoutineWriter writer_of(const Kernel& routine) {
  return __builtin_bit_cast(RoutineWriter, routine.stores[0].value->attributes[RoutineAttribute::writer]);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
