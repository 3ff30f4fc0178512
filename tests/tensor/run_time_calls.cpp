// `detail::apply`: a call whose shapes and tags are known only at run time gives the typed call's result or mistake.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <set>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "support/tensors.hpp"
#include "tinygrad/calls/apply.hpp"

namespace run_time_calls {
namespace {

using namespace tinygrad;
namespace calls = detail::calls;
using detail::Argument;
using detail::CheckedCall;
using detail::DType;
using detail::Given;
using detail::Ints;
using detail::Key;
using detail::Operation;
using detail::operation_of;
using detail::Problem;
using detail::user_number;
using detail::Var;
using detail::var_of;
using tests::check_error;
using tests::check_same;

AnyTensor applied(const Operation& called, std::initializer_list<Given> given) {
  return detail::tensor_of<AnyTensor>(detail::apply(called, given));
}

Problem problem_of(const Operation& called, std::initializer_list<Given> given) {
  return CheckedCall(called, given).outcome().problem;
}

void check_refused(const Operation& called, Problem wanted, std::initializer_list<Given> given) {
  INFO(std::string(called.name));
  CHECK(problem_of(called, given) == wanted);
  check_error([&] { detail::apply(called, given); }, {std::string(called.name) + ": " + in_words(wanted)});
}

template <class T>
Given at_run_time(const T& argument) {
  if constexpr (detail::TensorOrNumber<T>) {
    return var_of(argument);
  } else {
    return T::argument;
  }
}

/// Checks that the templates and `apply` both find `wanted`.
template <class Described, Problem wanted, class... Arguments>
void check_mistake(const Arguments&... arguments) {
  static_assert(detail::typed::Checked<Described, Arguments...>::outcome.problem == wanted);
  check_refused(operation_of<Described>, wanted, {at_run_time(arguments)...});
}

template <class... Described>
std::vector<Operation> table_of() {
  return {operation_of<Described>...};
}

std::vector<Operation> operations_with_lowerings() {
  return table_of<
      calls::add, calls::mul, calls::pow, calls::maximum, calls::minimum, calls::sub, calls::mod, calls::fmod,
      calls::floor_div, calls::div, calls::neg, calls::abs, calls::sign, calls::square, calls::floor, calls::ceil,
      calls::trunc, calls::round, calls::clamp, calls::bitwise_and, calls::bitwise_or, calls::bitwise_xor,
      calls::bitwise_not, calls::lshift, calls::rshift, calls::equal, calls::not_equal, calls::less, calls::less_equal,
      calls::greater, calls::greater_equal, calls::logical_not, calls::isnan, calls::isinf, calls::isfinite,
      calls::isclose, calls::where, calls::masked_fill, calls::reciprocal, calls::sqrt, calls::rsqrt, calls::exp,
      calls::exp2, calls::expm1, calls::log, calls::log2, calls::log10, calls::log1p, calls::tanh, calls::sin,
      calls::cos, calls::tan, calls::asin, calls::acos, calls::atan, calls::sinh, calls::cosh, calls::asinh,
      calls::acosh, calls::atanh, calls::erf, calls::copysign, calls::logaddexp, calls::lerp, calls::relu, calls::relu6,
      calls::sigmoid, calls::logsigmoid, calls::hardsigmoid, calls::hardswish, calls::silu, calls::gelu,
      calls::gelu_erf, calls::quick_gelu, calls::mish, calls::selu, calls::softsign, calls::elu, calls::celu,
      calls::softplus, calls::leaky_relu, calls::hardtanh, calls::detach, calls::cast, calls::bitcast, calls::sum,
      calls::prod, calls::mean, calls::logsumexp, calls::any, calls::all, calls::max, calls::min, calls::argmax,
      calls::argmin, calls::var, calls::standard_deviation, calls::mean_beside_variance, calls::norm, calls::normalize,
      calls::softmax, calls::log_softmax, calls::cumsum, calls::cumprod, calls::logcumsumexp, calls::cummax,
      calls::cummin, calls::sort, calls::argsort, calls::topk, calls::reshape, calls::flatten, calls::unflatten,
      calls::squeeze, calls::unsqueeze, calls::expand, calls::repeat, calls::repeat_interleave, calls::permute,
      calls::transpose, calls::flip, calls::roll, calls::tril, calls::triu, calls::diagonal, calls::diag, calls::unfold,
      calls::pad, calls::contiguous, calls::contiguous_backward, calls::slice, calls::narrow, calls::with_slice,
      calls::piece, calls::rearrange, calls::subscript, calls::gather, calls::scatter, calls::scatter_add,
      calls::scatter_reduce, calls::one_hot, calls::cat, calls::stack, calls::grid_coordinate, calls::conv2d,
      calls::conv_transpose2d, calls::max_pool1d, calls::max_pool2d, calls::avg_pool1d, calls::avg_pool2d,
      calls::max_pool2d_with_indices, calls::max_unpool2d, calls::grid_sample, calls::interpolate,
      calls::adaptive_avg_pool2d, calls::matmul, calls::linear, calls::linear_layer,
      calls::scaled_dot_product_attention, calls::layernorm, calls::dropout, calls::multinomial, calls::mse_loss,
      calls::l1_loss, calls::binary_crossentropy, calls::binary_crossentropy_logits, calls::cross_entropy,
      calls::sparse_categorical_crossentropy, calls::nll_loss, calls::einsum, calls::layer_norm, calls::rms_norm,
      calls::group_norm, calls::instance_norm, calls::batch_norm, calls::batch_norm_inference>();
}

/// Calls that are near enough to sound ones for many to pass, with every kind of flaw in the others.
class RandomCalls {
 public:
  std::vector<Given> arguments_for(const detail::Syntax& syntax) {
    std::vector<Given> given;
    const int most = std::min(syntax.operands, 6);
    const std::int64_t operands = one_in(8) ? between(0, most + 1) : between(syntax.least_operands, most);
    const Ints usual_shape = integers(between(0, 4), 1, 3);
    for (std::int64_t i = 0; i < operands; ++i) given.emplace_back(operand(usual_shape));
    for (int number = 0; number <= static_cast<int>(Key::no_running_stats); ++number) {
      const auto key = static_cast<Key>(number);
      if (syntax.required.contains(key) ? !one_in(16) : syntax.optional.contains(key) && one_in(3))
        given.push_back(tag(key));
    }
    return given;
  }

 private:
  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(bits_() % static_cast<std::uint64_t>(most - least + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }

  Ints integers(std::int64_t count, std::int64_t least, std::int64_t most) {
    Ints list;
    while (list.size() < count) list.push_back(between(least, most));
    return list;
  }

  DType element_type() {
    constexpr DType types[] = {DType::f32, DType::f32, DType::i32, DType::i32, DType::f16, DType::u8, DType::boolean};
    return types[between(0, 6)];
  }

  Var operand(const Ints& usual_shape) {
    if (one_in(8)) return one_in(2) ? user_number(0.5) : user_number(1);
    const Ints extents = one_in(2) ? usual_shape : integers(between(0, one_in(2) ? 1 : 4), one_in(8) ? 0 : 1, 3);
    return detail::all_zeros(extents, element_type());
  }

  Given tag(Key key) {
    constexpr const char* patterns[] = {"a b -> b a", "(a b) c -> a b c", "ij,jk->ik", "...i->i...", "ii", "", "(->,"};
    if (key == Key::label_smoothing || key == Key::score_scale) return Given::setting(key, 0.1);
    const Ints values = integers(one_in(2) ? 1 : between(0, 4), one_in(4) ? -3 : 0, 3);
    return Argument{key, values, element_type(), key == Key::given ? "a" : patterns[between(0, 6)]};
  }

  std::mt19937_64 bits_;
};

TEST_CASE("a call at run time gives what the typed call gives") {
  const Tensor x = randn<2, 3, 4, 4>();
  const Tensor filter = randn<6, 1, 3, 3>();
  const Tensor a = randn<4, 5>();
  const Tensor b = randn<5, 3>();
  const Tensor<int, 4> labels{0, 4, 2, 1};

  check_same(applied(operation_of<calls::add>, {var_of(a), user_number(2)}), a + 2);
  check_same(applied(operation_of<calls::div>, {var_of(labels), user_number(2)}), labels / 2);
  check_same(applied(operation_of<calls::where>, {var_of(a > 0), var_of(a), user_number(-1)}), (a > 0).where(a, -1));
  check_same(applied(operation_of<calls::cast>, {var_of(a), Argument{.key = Key::dtype, .dtype = DType::f16}}),
             a.cast(dtype<half>));
  check_same(applied(operation_of<calls::matmul>, {var_of(a), var_of(b)}), a.matmul(b));
  check_same(applied(operation_of<calls::linear>, {var_of(a), var_of(b), Var()}), a.linear(b));
  check_same(applied(operation_of<calls::sum>, {var_of(x), {Key::axis, {0, -1}}, {Key::keepdim}}),
             x.sum(axis<0, -1>, keepdim));
  check_same(applied(operation_of<calls::reshape>, {var_of(x), {Key::shape, {-1, 8}}}), x.reshape(shape<-1, 8>));
  check_same(applied(operation_of<calls::slice>, {var_of(a), {Key::slice, {detail::tag::some_positions, 1, -1}}}),
             a.slice(range<1, -1>));
  check_same(
      applied(operation_of<calls::pad>, {var_of(a), {Key::padding, {1, 2}}, {Key::border, {detail::tag::mirrored}}}),
      a.pad(padding<1, 2>, reflect));
  check_same(applied(operation_of<calls::cat>, {{Key::axis, {1}}, var_of(a), var_of(a)}), cat(axis<1>, a, a));
  check_same(applied(operation_of<calls::conv2d>, {var_of(x), var_of(filter), {Key::groups, {3}}, {Key::padding, {1}}}),
             x.conv2d(filter, groups<3>, padding<1>));
  check_same(applied(operation_of<calls::selu>, {var_of(a), user_number(2), user_number(3)}), a.selu(2, 3));
  check_same(applied(operation_of<calls::hardsigmoid>, {var_of(a), user_number(0.2), user_number(0.5)}),
             a.hardsigmoid(0.2, 0.5));
  const Given cubic{Key::interpolation, {detail::tag::cubic}};
  check_same(applied(operation_of<calls::interpolate>, {var_of(x), {Key::shape, {5, 3}}, cubic, {Key::align_corners}}),
             x.interpolate(shape<5, 3>, bicubic, align_corners));
  const Tensor grid = randn<2, 1, 5, 2>();
  check_same(applied(operation_of<calls::grid_sample>,
                     {var_of(x), var_of(grid), cubic, {Key::border, {detail::tag::mirrored}}}),
             x.grid_sample(grid, bicubic, reflect));
  const auto [maxima, indices] = x.max_pool2d_with_indices();
  check_same(applied(operation_of<calls::max_pool2d_with_indices>, {var_of(x)}), indices);
  check_same(applied(operation_of<calls::max_unpool2d>, {var_of(maxima), var_of(indices), {Key::shape, {4, 4}}}),
             maxima.max_unpool2d(indices, shape<4, 4>));
  check_same(
      applied(operation_of<calls::einsum>, {Argument{.key = Key::pattern, .text = "ij,jk->ki"}, var_of(a), var_of(b)}),
      einsum<"ij,jk->ki">(a, b));
  check_same(applied(operation_of<calls::cross_entropy>,
                     {var_of(a), var_of(labels), Given::setting(Key::label_smoothing, 0.1)}),
             a.cross_entropy(labels, label_smoothing(0.1)));
}

TEST_CASE("gradients flow through a call at run time, unless they are turned off") {
  const Tensor x = Tensor<float, 3>{1, 2, 3}.requires_grad();
  const auto total = [&] {
    return applied(operation_of<calls::sum>, {detail::apply(operation_of<calls::square>, {var_of(x)})}).as<float>();
  };
  total().backward();
  tests::check_values(x.grad(), {2, 4, 6});
  const NoGrad no_grad;
  CHECK(!total().tracks_grad());
}

TEST_CASE("a run-time mistake names the operation, the problem and the operands") {
  const Var a = var_of(zeros<2, 3>());
  const Var b = var_of(zeros<5, 4>(dtype<half>));
  check_error(
      [&] {
        detail::apply(operation_of<calls::matmul>, {a, b});
      },
      {"matmul: the inner extents differ; got float32(2, 3) and float16(5, 4)"});
  check_error(
      [&] {
        detail::apply(operation_of<calls::clamp>, {a, b, user_number(1)});
      },
      {"clamp: the shapes do not broadcast; got float32(2, 3), float16(5, 4) and a number"});
}

TEST_CASE("a run-time mistake is the one that the templates report") {
  const Tensor<float, 2, 3> a;
  const Tensor<float, 5, 4> b;
  const Tensor<int, 2, 3> whole;
  const Tensor<bool, 2, 3> mask;
  const Tensor<float, 1, 3, 8, 8> image;
  const Tensor<float, 3> three;

  check_mistake<calls::add, Problem::shapes_do_not_broadcast>(a, b);
  check_mistake<calls::add, Problem::missing_operand>(a);
  check_mistake<calls::sub, Problem::needs_numbers_not_bools>(mask, mask);
  check_mistake<calls::lshift, Problem::needs_integers>(a, 1);
  check_mistake<calls::bitwise_and, Problem::needs_integers_or_bools>(a, a);
  check_mistake<calls::bitcast, Problem::element_sizes_differ>(a, dtype<half>);
  check_mistake<calls::sum, Problem::axis_out_of_range>(a, axis<2>);
  check_mistake<calls::sum, Problem::repeated_axis>(a, axis<1, -1>);
  check_mistake<calls::mean, Problem::repeated_tag>(a, keepdim, keepdim);
  check_mistake<calls::max, Problem::axis_is_empty>(Tensor<float, 0, 3>());
  check_mistake<calls::argmax, Problem::positions_do_not_fit_in_int>(Tensor<float, 65536, 65536>());
  check_mistake<calls::softmax, Problem::unexpected_argument>(a, 1);
  check_mistake<calls::topk, Problem::slice_does_not_fit>(a, top<4>);
  check_mistake<calls::reshape, Problem::element_counts_differ>(a, shape<4, 2>);
  check_mistake<calls::reshape, Problem::missing_tag>(a);
  check_mistake<calls::permute, Problem::wrong_number_of_values_in_tag>(a, axis<0>);
  check_mistake<calls::transpose, Problem::wrong_number_of_axes>(three);
  check_mistake<calls::expand, Problem::shapes_do_not_broadcast>(a, shape<2, 6>);
  check_mistake<calls::roll, Problem::needs_one_element>(a, whole);
  check_mistake<calls::pad, Problem::window_does_not_fit>(a, padding<3, 0>, reflect);
  check_mistake<calls::slice, Problem::slice_does_not_fit>(a, at<2>);
  check_mistake<calls::slice, Problem::tag_value_out_of_range>(a, range<0, 2, 0>);
  check_mistake<calls::split, Problem::element_counts_differ>(a, sizes<1, 2>);
  check_mistake<calls::rearrange, Problem::malformed_pattern>(a, pattern<"a b -> a">);
  check_mistake<calls::rearrange, Problem::pattern_does_not_fit_shape>(a, pattern<"a -> a">);
  check_mistake<calls::gather, Problem::needs_integers>(a, axis<0>, a);
  check_mistake<calls::scatter, Problem::would_lose_values_without_cast>(whole, axis<0>, whole, a);
  check_mistake<calls::cat, Problem::shapes_differ>(axis<0>, a, b);
  check_mistake<calls::matmul, Problem::inner_extents_differ>(a, b);
  check_mistake<calls::einsum, Problem::inner_extents_differ>(pattern<"ij,jk">, a, b);
  check_mistake<calls::conv2d, Problem::channels_differ>(image, Tensor<float, 4, 2, 3, 3>());
  check_mistake<calls::conv2d, Problem::groups_do_not_divide_channels>(image, Tensor<float, 4, 1, 3, 3>(), groups<3>);
  check_mistake<calls::max_pool2d, Problem::window_does_not_fit>(image, kernel<9>);
  check_mistake<calls::max_pool2d_with_indices, Problem::positions_do_not_fit_in_int>(Tensor<float, 65536, 65536>());
  check_mistake<calls::max_unpool2d, Problem::needs_integers>(a, a, shape<4, 6>);
  check_mistake<calls::max_unpool2d, Problem::shapes_differ>(b, whole, shape<4, 6>);
  check_mistake<calls::max_unpool2d, Problem::wrong_number_of_values_in_tag>(a, whole, shape<6>);
  check_mistake<calls::interpolate, Problem::unexpected_argument>(image, shape<4, 4>, align_corners);
  check_mistake<calls::grid_sample, Problem::wrong_number_of_axes>(image, a);
  check_mistake<calls::grid_sample, Problem::wrong_number_of_axes>(Tensor<float, 1, 1, 2, 2, 2>(),
                                                                   Tensor<float, 1, 1, 1, 1, 3>(), bicubic);
  check_mistake<calls::grid_sample, Problem::shapes_differ>(image, Tensor<float, 1, 4, 4, 3>());
  check_mistake<calls::grid_sample, Problem::shapes_differ>(image, Tensor<float, 2, 4, 4, 2>());
  check_mistake<calls::grid_sample, Problem::needs_floats>(image, Tensor<int, 1, 4, 4, 2>());
  check_mistake<calls::grid_sample, Problem::needs_fixed_extent>(image, Tensor<float, 1, upto<4>, 4, 2>());
  check_mistake<calls::grid_sample, Problem::axis_is_empty>(Tensor<float, 1, 3, 0, 8>(), Tensor<float, 1, 4, 4, 2>());
  check_mistake<calls::grid_sample, Problem::unexpected_argument>(image, Tensor<float, 1, 4, 4, 2>(), circular);
  check_mistake<calls::selu, Problem::missing_operand>(a, 2);
  check_mistake<calls::dropout, Problem::needs_floats>(whole, 0.5);
  check_mistake<calls::layer_norm, Problem::channels_differ>(b, 1e-5, three);
  check_mistake<calls::mse_loss, Problem::shapes_differ>(a, three);
  check_mistake<calls::cross_entropy, Problem::tag_value_out_of_range>(a, Tensor<int, 2>(), reduction::max);
  check_mistake<calls::item, Problem::needs_one_element>(a);
}

TEST_CASE("tags that no typed call can spell are refused") {
  const Var a = var_of(zeros<2, 3>());
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  check_refused(operation_of<calls::relu>, Problem::unexpected_argument, {{Key::tensor, {2, 3}}});
  check_refused(operation_of<calls::topk>, Problem::wrong_number_of_values_in_tag, {a, {Key::top, {1, 2}}});
  check_refused(operation_of<calls::slice>, Problem::tag_value_out_of_range, {a, {Key::slice, {7, 0}}});
  check_refused(operation_of<calls::pad>, Problem::tag_value_out_of_range,
                {a, {Key::padding, {1, 1}}, {Key::border, {3}}});
  check_refused(operation_of<calls::reshape>, Problem::tag_value_out_of_range, {a, {Key::shape, {huge, huge}}});
}

TEST_CASE("each operation has a name of its own, even one that derives from another") {
  std::set<std::string> names;
  for (const Operation& each : operations_with_lowerings()) CHECK_MESSAGE(names.insert(each.name).second, each.name);
}

TEST_CASE("a random call is either refused or lowered to what its rule promises") {
  RandomCalls random;
  for (const Operation& each : operations_with_lowerings()) {
    for (int round = 0; round < 300; ++round) {
      const std::vector<Given> given = random.arguments_for(each.syntax);
      try {
        const CheckedCall call(each, given);
        if (call.outcome().problem != Problem::none) continue;
        const Var result = call.lower();
        CHECK((result.dtype() == call.outcome().dtype && result.shape() == call.outcome().shape));
      } catch (const detail::InternalError& error) {
        FAIL_CHECK(std::string(each.name), " in round ", round, ": ", std::string(error.what()));
      } catch (const Error&) {
        continue;  // A number, such as a start, that does not fit.
      }
    }
  }
}

}  // namespace
}  // namespace run_time_calls
