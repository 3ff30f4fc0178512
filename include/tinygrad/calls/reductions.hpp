// Reductions, running totals and sorting.
#pragma once

#include "tinygrad/calls/recipe.hpp"

namespace tinygrad::detail {

constexpr DType same_type(DType type) { return type; }
constexpr DType bool_type(DType /*type*/) { return DType::boolean; }

/// `outcome`, which holds positions among `count` elements.
constexpr Outcome as_positions(const Outcome& outcome, i64 count) {
  return outcome.as(DType::i32).needs(Number(count).fits(DType::i32), Problem::positions_do_not_fit_in_int);
}

namespace calls {

template <DType (*result_type)(DType)>
struct Reducing {
  static constexpr Syntax syntax{.optional = {Key::axis, Key::keepdim}, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    return {result_type(call.dtype()), reduced_shape(call.shape(), call.axes(), call.has(Key::keepdim))};
  }
};

/// No elements have no extreme.
struct Extreme : Reducing<same_type> {
  static constexpr i64 candidates(const Signature& call) { return call.shape().picking(call.axes()).product(); }
  static constexpr Outcome rule(const Signature& call) {
    return Reducing<same_type>::rule(call).needs(candidates(call) > 0, Problem::axis_is_empty);
  }
};

struct ExtremePosition : Extreme {
  static constexpr Outcome rule(const Signature& call) {
    return as_positions(Extreme::rule(call), Extreme::candidates(call));
  }
};

struct sum : Reducing<total_for> {
  static constexpr const char* name = "sum";
  TINYGRAD_API static Lowering lower;
};

struct prod : Reducing<total_for> {
  static constexpr const char* name = "prod";
  TINYGRAD_API static Lowering lower;
};

struct mean : Reducing<float_for> {
  static constexpr const char* name = "mean";
  TINYGRAD_API static Lowering lower;
};

struct logsumexp : Reducing<float_for> {
  static constexpr const char* name = "logsumexp";
  TINYGRAD_API static Lowering lower;
};

struct any : Reducing<bool_type> {
  static constexpr const char* name = "any";
  TINYGRAD_API static Lowering lower;
};

struct all : Reducing<bool_type> {
  static constexpr const char* name = "all";
  TINYGRAD_API static Lowering lower;
};

struct max : Extreme {
  static constexpr const char* name = "max";
  TINYGRAD_API static Lowering lower;
};

struct min : Extreme {
  static constexpr const char* name = "min";
  TINYGRAD_API static Lowering lower;
};

struct argmax : ExtremePosition {
  static constexpr const char* name = "argmax";
  TINYGRAD_API static Lowering lower;
};

struct argmin : ExtremePosition {
  static constexpr const char* name = "argmin";
  TINYGRAD_API static Lowering lower;
};

struct var : Reducing<float_for> {
  static constexpr const char* name = "var";
  static constexpr Syntax syntax{.optional = {Key::axis, Key::keepdim, Key::correction}, .axes = Syntax::any};
  TINYGRAD_API static Lowering lower;
};

struct standard_deviation : var {
  static constexpr const char* name = "standard_deviation";
  TINYGRAD_API static Lowering lower;
};

struct mean_beside_variance : var {
  static constexpr const char* name = "mean_beside_variance";
  TINYGRAD_API static Lowering lower;
};

struct norm {
  static constexpr const char* name = "norm";
  static constexpr Syntax syntax{.optional = {Key::axis, Key::keepdim}, .operands = 2, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    return Reducing<float_for>::rule(call).needs(call.count(Key::tensor) == 1, Problem::unexpected_argument);
  }
  TINYGRAD_API static Lowering lower;
};

struct normalize {
  static constexpr const char* name = "normalize";
  static constexpr Syntax syntax{.optional = {Key::axis}, .operands = 3, .rank = 1, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    return as_floats(call)
        .needs(call.count(Key::tensor) == 1, Problem::unexpected_argument)
        .needs(call.has(Key::axis) || call.rank() > 1, Problem::missing_tag);
  }
  TINYGRAD_API static Lowering lower;
};

template <DType (*result_type)(DType)>
struct AlongAxis {
  static constexpr Syntax syntax{.optional = {Key::axis}, .rank = 1};
  static constexpr Outcome rule(const Signature& call) { return call.like().as(result_type(call.dtype())); }
};

struct softmax : AlongAxis<float_for> {
  static constexpr const char* name = "softmax";
  TINYGRAD_API static Lowering lower;
};
struct softmin : AlongAxis<float_for> {
  static constexpr const char* name = "softmin";
  TINYGRAD_API static Lowering lower;
};
struct log_softmax : AlongAxis<float_for> {
  static constexpr const char* name = "log_softmax";
  TINYGRAD_API static Lowering lower;
};
struct cumsum : AlongAxis<total_for> {
  static constexpr const char* name = "cumsum";
  TINYGRAD_API static Lowering lower;
};
struct cumprod : AlongAxis<total_for> {
  static constexpr const char* name = "cumprod";
  TINYGRAD_API static Lowering lower;
};
struct logcumsumexp : AlongAxis<float_for> {
  static constexpr const char* name = "logcumsumexp";
  TINYGRAD_API static Lowering lower;
};

/// Gives the positions of the values that it chooses.
template <i64 DefaultAxis>
struct Choosing : AlongAxis<same_type> {
  static constexpr i64 default_axis = DefaultAxis;
  static constexpr Outcome rule(const Signature& call) {
    return as_positions(call.like(), call.shape()[call.axis(default_axis)]);
  }
};

struct cummax : Choosing<0> {
  static constexpr const char* name = "cummax";
  TINYGRAD_API static Lowering lower;
};
struct cummin : cummax {
  static constexpr const char* name = "cummin";
  TINYGRAD_API static Lowering lower;
};

struct sort : Choosing<-1> {
  static constexpr const char* name = "sort";
  static constexpr Syntax syntax{.optional = {Key::axis, Key::descending}, .rank = 1};
  TINYGRAD_API static Lowering lower;
};
struct argsort : sort {
  static constexpr const char* name = "argsort";
};

struct topk : sort {
  static constexpr const char* name = "topk";
  static constexpr Syntax syntax{.required = {Key::top}, .optional = {Key::axis}, .rank = 1};
  static constexpr Outcome rule(const Signature& call) {
    return sort::rule(call)
        .shaped(call.shape().with(call.axis(-1), call.value(Key::top)))
        .needs(call.fits(call.value(Key::top), call.shape()[call.axis(-1)]), Problem::slice_does_not_fit);
  }
  TINYGRAD_API static Lowering lower;
};

}  // namespace calls

}  // namespace tinygrad::detail
