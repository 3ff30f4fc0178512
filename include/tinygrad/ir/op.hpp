// The primitives, one row each. The same operations describe tensors, a kernel's scalars and its vectors.
#pragma once

#include <cstdint>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/number.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

// clang-format off
enum class Op : std::uint8_t {
  input, constant, number, length, iota,
  neg, abs, sqrt, exp, exp2, expm1, log, log2, log10, log1p,
  sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, erf,
  floor, ceil, trunc, round, bit_not, cast, bitcast, recompute,
  add, sub, mul, div, rem, pow, max, min, logaddexp, gate, bit_and, bit_or, bit_xor, shl, shr,
  less, less_equal, equal, random_bits, where, fma,
  dot_bytes, dot_signed_bytes, dot_byte_pairs, dot_shorts, dot_bfloat16, add_shorts, fmax, quick_exp2,
  reshape, permute, expand, window, fold, gather,
  contiguous, cat, reduce, scan, contract, scatter, argsort, attention, block_product, routine, collective,
  axis, affine, index_div, index_mod, to_index, buffer, offset, load, variable, pack, extract, shuffle, word,
  or_library, convert_half, narrow_pair, exchange, fragments, matrix_fma,
};
// clang-format on

enum class Family : std::uint8_t {
  source,       ///< has no operand
  elementwise,  ///< operands have the result's shape
  view,         ///< only changes where its first operand is read
  stored,       ///< starts a kernel of its own
  kernel,       ///< exists only inside kernels
};

/// Which operand types an elementwise operation takes. Narrow floats are only moved and converted.
enum class Accepts : std::uint8_t { any, floats, integers, numbers, bits };

struct OpInfo {
  Op op;
  std::string_view name;  ///< for a function of the C math library, its name there
  Family family;
  int arity;  ///< -1: any number
  Accepts accepts = Accepts::any;
  int work = 0;  ///< roughly, vector instructions per use
};

/// What attributes mean is said here for each operation that has any.
inline constexpr OpInfo op_table[] = {
    {Op::input, "input", Family::source, 0},        // its position among the inputs
    {Op::constant, "constant", Family::source, 0},  // Number::bits; a literal in the generated code
    {Op::number, "number", Family::source, 0},      // Number::bits, later a position; passed at run time
    {Op::length, "length", Family::source, 0},      // a Length; a computation has a number in its place
    {Op::iota, "iota", Family::source, 0},          // 0, 1, 2, ... along its only axis

    {Op::neg, "neg", Family::elementwise, 1, Accepts::numbers, 1},
    {Op::abs, "fabs", Family::elementwise, 1, Accepts::floats, 1},
    {Op::sqrt, "sqrt", Family::elementwise, 1, Accepts::floats, 10},
    {Op::exp, "exp", Family::elementwise, 1, Accepts::floats, 20},
    {Op::exp2, "exp2", Family::elementwise, 1, Accepts::floats, 20},
    {Op::expm1, "expm1", Family::elementwise, 1, Accepts::floats, 24},
    {Op::log, "log", Family::elementwise, 1, Accepts::floats, 30},
    {Op::log2, "log2", Family::elementwise, 1, Accepts::floats, 30},
    {Op::log10, "log10", Family::elementwise, 1, Accepts::floats, 30},
    {Op::log1p, "log1p", Family::elementwise, 1, Accepts::floats, 40},
    {Op::sin, "sin", Family::elementwise, 1, Accepts::floats, 60},
    {Op::cos, "cos", Family::elementwise, 1, Accepts::floats, 60},
    {Op::tan, "tan", Family::elementwise, 1, Accepts::floats, 60},
    {Op::asin, "asin", Family::elementwise, 1, Accepts::floats, 60},
    {Op::acos, "acos", Family::elementwise, 1, Accepts::floats, 60},
    {Op::atan, "atan", Family::elementwise, 1, Accepts::floats, 60},
    {Op::sinh, "sinh", Family::elementwise, 1, Accepts::floats, 60},
    {Op::cosh, "cosh", Family::elementwise, 1, Accepts::floats, 60},
    {Op::tanh, "tanh", Family::elementwise, 1, Accepts::floats, 30},
    {Op::asinh, "asinh", Family::elementwise, 1, Accepts::floats, 60},
    {Op::acosh, "acosh", Family::elementwise, 1, Accepts::floats, 60},
    {Op::atanh, "atanh", Family::elementwise, 1, Accepts::floats, 60},
    {Op::erf, "erf", Family::elementwise, 1, Accepts::floats, 40},
    {Op::floor, "floor", Family::elementwise, 1, Accepts::floats, 1},
    {Op::ceil, "ceil", Family::elementwise, 1, Accepts::floats, 1},
    {Op::trunc, "trunc", Family::elementwise, 1, Accepts::floats, 1},
    {Op::round, "rint", Family::elementwise, 1, Accepts::floats, 1},
    {Op::bit_not, "not", Family::elementwise, 1, Accepts::bits, 1},
    {Op::cast, "cast", Family::elementwise, 1, Accepts::any, 1},
    {Op::bitcast, "bitcast", Family::elementwise, 1, Accepts::any, 0},
    // Its operand, which each reader computes anew from stored tensors. No part of that is ever written out whole.
    {Op::recompute, "recompute", Family::elementwise, 1},

    {Op::add, "add", Family::elementwise, 2, Accepts::numbers, 1},
    {Op::sub, "sub", Family::elementwise, 2, Accepts::numbers, 1},
    {Op::mul, "mul", Family::elementwise, 2, Accepts::numbers, 1},
    {Op::div, "div", Family::elementwise, 2, Accepts::numbers, 6},    // integers round toward 0; x / 0 is 0
    {Op::rem, "fmod", Family::elementwise, 2, Accepts::numbers, 60},  // has the dividend's sign
    {Op::pow, "pow", Family::elementwise, 2, Accepts::floats, 80},
    {Op::max, "max", Family::elementwise, 2, Accepts::numbers, 2},  // NaN wins
    {Op::min, "min", Family::elementwise, 2, Accepts::numbers, 2},
    {Op::logaddexp, "logaddexp", Family::elementwise, 2, Accepts::floats, 70},
    {Op::gate, "gate", Family::elementwise, 2, Accepts::floats, 18},  // the first times the sigmoid of the second
    {Op::bit_and, "and", Family::elementwise, 2, Accepts::bits, 1},
    {Op::bit_or, "or", Family::elementwise, 2, Accepts::bits, 1},
    {Op::bit_xor, "xor", Family::elementwise, 2, Accepts::bits, 1},
    {Op::shl, "shl", Family::elementwise, 2, Accepts::integers, 1},  // too far shifts everything out
    {Op::shr, "shr", Family::elementwise, 2, Accepts::integers, 1},
    {Op::less, "less", Family::elementwise, 2, Accepts::numbers, 1},
    {Op::less_equal, "less_equal", Family::elementwise, 2, Accepts::numbers, 1},
    {Op::equal, "equal", Family::elementwise, 2, Accepts::numbers, 1},
    {Op::random_bits, "random_bits", Family::elementwise, 2, Accepts::integers, 100},  // of a key and a counter
    {Op::where, "where", Family::elementwise, 3, Accepts::any, 1},
    {Op::fma, "fma", Family::elementwise, 3, Accepts::floats, 1},
    // Only kernels have these, on words of four bytes or two shorts. Only the first operand of `dot_bytes` and
    // of `dot_byte_pairs` has no sign. A third is added to the sum of the products. No sum may overflow.
    {Op::dot_bytes, "dot_bytes", Family::elementwise, 3, Accepts::integers, 1},
    {Op::dot_signed_bytes, "dot_signed_bytes", Family::elementwise, 3, Accepts::integers, 1},
    {Op::dot_byte_pairs, "dot_byte_pairs", Family::elementwise, 2, Accepts::integers, 1},  // a short from each pair
    {Op::dot_shorts, "dot_shorts", Family::elementwise, 2, Accepts::integers, 1},
    {Op::dot_bfloat16, "dot_bfloat16", Family::elementwise, 3, Accepts::floats, 1},  // a float's bits hold each pair
    {Op::add_shorts, "add_shorts", Family::elementwise, 2, Accepts::integers, 1},
    // And only a GPU's have these.
    {Op::fmax, "fmax", Family::elementwise, 2, Accepts::floats, 1},              // NaN loses
    {Op::quick_exp2, "quick_exp2", Family::elementwise, 1, Accepts::floats, 1},  // gives no subnormal

    {Op::reshape, "reshape", Family::view, 1},
    {Op::permute, "permute", Family::view, 1},  // for each axis, the operand's axis
    {Op::expand, "expand", Family::view, 1},
    {Op::window, "window", Family::view, 1},                   // a Window for each axis of the operand
    {Op::fold, "fold", Family::view, 1, Accepts::any, 2},      // the same; undoes a window
    {Op::gather, "gather", Family::view, 2, Accepts::any, 4},  // the axis; an index out of range reads 0

    {Op::contiguous, "contiguous", Family::stored, 1},        // an axis order, or nothing for any
    {Op::cat, "cat", Family::stored, -1},                     // the axis
    {Op::reduce, "reduce", Family::stored, 1},                // the combining Op; over the axes that shrink to 1
    {Op::scan, "scan", Family::stored, 1},                    // the combining Op, the axis
    {Op::contract, "contract", Family::stored, 2},            // a Contraction
    {Op::scatter, "scatter", Family::stored, 3},              // the combining Op (`where` replaces), the axis
    {Op::argsort, "argsort", Family::stored, 1},              // the axis; stable and rising
    {Op::attention, "attention", Family::stored, -1},         // see attention_primitive.hpp
    {Op::block_product, "block_product", Family::stored, 6},  // see block_product.hpp
    {Op::routine, "routine", Family::stored, -1},             // see routine.hpp
    {Op::collective, "collective", Family::stored, -1},       // a Collective, on the operands joined along axis 0

    {Op::axis, "axis", Family::kernel, 0},            // its id, lowest and highest value
    {Op::affine, "affine", Family::kernel, -1},       // a coefficient for each operand, then the constant
    {Op::index_div, "index_div", Family::kernel, 1},  // the divisor; the operand is never negative
    {Op::index_mod, "index_mod", Family::kernel, 1},
    {Op::to_index, "to_index", Family::kernel, 1},            // an extent; the operand lies within it
    {Op::buffer, "buffer", Family::kernel, 0},                // its id, element count and Space
    {Op::offset, "offset", Family::kernel, 2},                // a pointer moved by an index
    {Op::load, "load", Family::kernel, 3},                    // elements touched; of a pointer, an index and a mask
    {Op::variable, "variable", Family::kernel, 0},            // its id, lowest and highest value
    {Op::pack, "pack", Family::kernel, -1},                   // one operand fills all lanes; missing lanes are 0
    {Op::extract, "extract", Family::kernel, 2},              // a vector's lane
    {Op::shuffle, "shuffle", Family::kernel, 2},              // for each lane, its place in the joined operands
    {Op::word, "word", Family::kernel, -1, Accepts::any, 1},  // narrow operands side by side, the first lowest
    // An Op of the C library. The first operand or, where that is NaN, this function of the others.
    {Op::or_library, "or_library", Family::kernel, -1},
    // The first operand to or from half, by an instruction. Where there is none, the second, which is the same.
    {Op::convert_half, "convert_half", Family::kernel, 2},
    {Op::narrow_pair, "narrow_pair", Family::kernel, 2},  // a DType; two floats rounded to it, the first lowest

    // All threads of a warp evaluate these together.
    {Op::exchange, "exchange", Family::kernel, 1},    // the bits in which the number of the giving thread differs
    {Op::fragments, "fragments", Family::kernel, 2},  // 1 to transpose; four 8x8 matrices from a buffer and a row each
    {Op::matrix_fma, "matrix_fma", Family::kernel, 3},  // the DType of the factors
};

constexpr const OpInfo& info(Op op) { return op_table[static_cast<int>(op)]; }

static_assert(
    [] {
      int position = 0;
      for (const OpInfo& row : op_table) {
        if (static_cast<int>(row.op) != position++) return false;
      }
      return position == static_cast<int>(Op::matrix_fma) + 1;
    }(),
    "op_table has one row for each Op, in order");

using Attributes = Vector<i64>;

/// Of a `reduce`, a `scan` or a `scatter`.
inline Op combiner_in(const Attributes& attributes) { return static_cast<Op>(attributes[0]); }

/// Of an operation along one axis: `gather`, `cat`, `scan`, `scatter` or `argsort`.
inline i64 axis_in(const Attributes& attributes) { return attributes.back(); }

constexpr bool is_comparison(Op op) { return op == Op::less || op == Op::less_equal || op == Op::equal; }

constexpr bool is_dot(Op op) { return op >= Op::dot_bytes && op <= Op::dot_bfloat16; }

constexpr bool accepts(Op op, DType dtype) {
  switch (info(op).accepts) {
    case Accepts::floats: return is_float(dtype) && !is_narrow_float(dtype);
    case Accepts::integers: return is_integer(dtype);
    case Accepts::numbers: return dtype != DType::boolean && !is_narrow_float(dtype);
    case Accepts::bits: return !is_float(dtype);
    default: return true;
  }
}

/// The value that `combiner` (add, mul, max, min or logaddexp) leaves its other operand unchanged with.
constexpr Number identity_of(Op combiner, DType dtype) {
  if (combiner == Op::max || combiner == Op::logaddexp) return lowest_of(dtype);
  if (combiner == Op::min) return highest_of(dtype);
  return Number(combiner == Op::mul ? 1 : 0).as(dtype);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
