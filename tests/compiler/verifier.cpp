// Computations and kernels that make no sense are refused before anything runs.
#include <doctest/doctest.h>

#include <string>

#include "support/messages.hpp"
#include "tinygrad/compiler/compile.hpp"

namespace tinygrad::detail {
namespace {

/// A step after two inputs: float32(2, 3) and int32(2, 3).
struct LastStep {
  Op op;
  DType dtype;
  Ints shape;
  std::vector<i64> operands;
  Attributes attributes = {};

  void schedule() const {
    Computation computation;
    for (const i64 position : {0, 1})
      computation.append(Op::input, position == 0 ? DType::f32 : DType::i32, 0, {2, 3}, {}, {&position, 1});
    computation.outputs.push_back({computation.append(op, dtype, 0, shape, operands, attributes)});
    compile(computation, {}, {{{0, 1}}, {{0, 1}}});
  }
};

void check_refused(const LastStep& step, const std::string& reason) {
  tests::check_throws<InternalError>([&] { step.schedule(); }, {reason});
}

}  // namespace

TEST_CASE("the verifier names what is wrong with a step") {
  constexpr DType f32 = DType::f32;
  constexpr auto add = static_cast<i64>(Op::add);
  CHECK_NOTHROW(LastStep{Op::scatter, f32, {2, 3}, {0, 1, 0}, {add, 1}}.schedule());

  check_refused({Op::neg, f32, {2, 3}, {2}}, "steps that come before");
  check_refused({Op::input, f32, {2, 3}, {}, {0}}, "numbered in order");
  check_refused({Op::add, f32, {2, 3}, {0}}, "number of operands");
  check_refused({Op::add, f32, {2, 3}, {1, 0}}, "float32(2, 3) of int32(2, 3) float32(2, 3)");
  check_refused({Op::neg, f32, {3, 2}, {0}}, "its operands' shape");
  check_refused({Op::exp, DType::i32, {2, 3}, {1}}, "accepts");
  check_refused({Op::less, f32, {2, 3}, {0, 0}}, "the right type");
  check_refused({Op::bitcast, DType::i64, {2, 3}, {0}}, "size of an element");
  check_refused({Op::reshape, f32, {7}, {0}}, "number of elements");
  check_refused({Op::expand, f32, {4, 3}, {0}}, "extent 1");
  check_refused({Op::permute, f32, {2, 2}, {0}, {0, 0}}, "reorders");
  check_refused({Op::window, f32, {2, 3}, {0}, encode({Window{}})}, "a window for each axis");
  check_refused({Op::gather, f32, {2, 3}, {0, 0}, {1}}, "integer indices");
  check_refused({Op::cat, f32, {2, 5}, {0, 0}, {1}}, "as long as its parts");
  check_refused({Op::reduce, f32, {2, 2}, {0}, {add}}, "only to 1");
  check_refused({Op::scan, f32, {2, 3}, {0}, {add, 2}}, "one of its axes");
  check_refused({Op::scatter, f32, {2, 3}, {0, 1, 1}, {add, 1}}, "an update for each index");
  check_refused({Op::contract, f32, {2}, {0, 0}, encode(Contraction{})}, "a subscript for each axis");
}

TEST_CASE("the verifier refuses a kernel that reads what nothing wrote, or writes an input") {
  Graph graph;
  const Nodes buffers{make_buffer(graph, 0, DType::f32, 1), make_buffer(graph, 1, DType::f32, 1)};
  const auto copying = [&](int from, int to) {
    const Node first = index_constant(graph, 0);
    const Kernel copy{Form::map, {}, {}, {{load(buffers[to], first), load(buffers[from], first)}}};
    return [&buffers, copy] { verify_kernels({copy}, buffers, 1, {buffers[1]}); };
  };
  CHECK_NOTHROW(copying(0, 1)());
  tests::check_throws<InternalError>(copying(1, 1), {"written before it is read"});
  tests::check_throws<InternalError>(copying(0, 0), {"writes an input"});
  tests::check_throws<InternalError>([&] { verify_kernels({}, buffers, 1, {buffers[1]}); }, {"every result"});
}

}  // namespace tinygrad::detail
