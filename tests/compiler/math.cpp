// Every function against the C library in long double, over all exponents and the special values. The bounds are
// those that docs/accuracy.md states.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "dice.hpp"
#include "tinygrad/graph/ops/functions.hpp"
#include "tuning.hpp"

namespace tinygrad::detail {
namespace {

using Exact = long double;

/// A result may be off by `units` in its last place or, for an argument below 0, by `in_tail`.
struct Accuracy {
  double units = 4;
  double in_tail = 0;    ///< as a multiple of the type's epsilon
  bool flushes = false;  ///< a subnormal result may be 0
};

struct OfOne {
  std::string name;
  Var (*function)(const Var&);
  Exact (*exact)(Exact);
  Accuracy accuracy = {};
};

struct OfTwo {
  std::string name;
  Var (*function)(const Var&, const Var&);
  Exact (*exact)(Exact, Exact);
  double units = 4;
};

Exact exact_sigmoid(Exact x) { return 1 / (1 + std::exp(-x)); }

Exact exact_logaddexp(Exact a, Exact b) {
  if (std::isnan(a) || std::isnan(b) || (std::isinf(a) && a == b)) return a + b;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

Exact exact_gelu(Exact x) {
  return x * exact_sigmoid(std::sqrt(8 / std::numbers::pi_v<Exact>) * (x + 0.044715L * x * x * x));
}

Exact exact_hardsigmoid(Exact x) { return std::isnan(x) ? x : std::clamp<Exact>(x + 3, 0, 6) / 6; }

Exact exact_mod(Exact a, Exact b) {
  const Exact rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <int Exponent>
OfOne power(double units) {
  return {text_of("pow ", Exponent),
          [](const Var& x) { return ops::pow(x, ops::number(Exponent)); },
          [](Exact x) { return std::pow(x, Exact{Exponent}); },
          {.units = units, .flushes = Exponent < 0}};
}

std::vector<OfOne> library_functions() {
  using ops::function;
  return {
      {"abs", ops::abs, std::abs, {0}},
      {"floor", function<Op::floor>, std::floor, {0}},
      {"ceil", function<Op::ceil>, std::ceil, {0}},
      {"trunc", function<Op::trunc>, std::trunc, {0}},
      {"round", function<Op::round>, std::nearbyint, {0}},
      {"sqrt", ops::sqrt, std::sqrt, {0.5}},
      {"reciprocal", ops::reciprocal, [](Exact x) { return 1 / x; }, {0.5}},
      {"rsqrt", ops::rsqrt, [](Exact x) { return 1 / std::sqrt(x); }, {2}},
      {"exp", ops::exp, std::exp},
      {"exp2", ops::exp2, std::exp2},
      {"expm1", ops::expm1, std::expm1},
      {"log", ops::log, std::log},
      {"log2", ops::log2, std::log2},
      {"log10", ops::log10, std::log10},
      {"log1p", ops::log1p, std::log1p},
      {"erf", function<Op::erf>, std::erf},
      {"sin", function<Op::sin>, std::sin},
      {"cos", function<Op::cos>, std::cos},
      {"tan", function<Op::tan>, std::tan},
      {"asin", function<Op::asin>, std::asin},
      {"acos", function<Op::acos>, std::acos},
      {"atan", function<Op::atan>, std::atan},
      {"sinh", function<Op::sinh>, std::sinh},
      {"cosh", function<Op::cosh>, std::cosh},
      {"tanh", ops::tanh, std::tanh},
      {"asinh", function<Op::asinh>, std::asinh},
      {"acosh", function<Op::acosh>, std::acosh},
      {"atanh", function<Op::atanh>, std::atanh},
      power<3>(2),
      power<8>(8),
      power<-2>(4),
      power<-7>(8),
  };
}

std::vector<OfOne> activations() {
  constexpr Accuracy with_tail{.units = 4, .in_tail = 1};
  return {
      {"sigmoid", ops::sigmoid, exact_sigmoid, with_tail},
      {"silu", ops::silu, [](Exact x) { return x * exact_sigmoid(x); }, with_tail},
      {"quick_gelu", ops::quick_gelu, [](Exact x) { return x * exact_sigmoid(1.702L * x); }, with_tail},
      {"gelu", ops::gelu, exact_gelu, with_tail},
      {"gelu_erf", ops::gelu_erf, [](Exact x) { return x * std::erfc(-x / std::sqrt(2.0L)) / 2; }, {4, 2}},
      {"mish", ops::mish, [](Exact x) { return x * std::tanh(exact_logaddexp(x, 0)); }, with_tail},
      {"logsigmoid", ops::logsigmoid, [](Exact x) { return -exact_logaddexp(-x, 0); }},
      {"softplus", [](const Var& x) { return ops::softplus(x, 1); }, [](Exact x) { return exact_logaddexp(x, 0); }},
      {"softplus 4", [](const Var& x) { return ops::softplus(x, 4); },
       [](Exact x) { return exact_logaddexp(4 * x, 0) / 4; }},
      {"elu", [](const Var& x) { return ops::elu(x, 1); }, [](Exact x) { return x > 0 ? x : std::expm1(x); }},
      {"celu", [](const Var& x) { return ops::celu(x, 2); }, [](Exact x) { return x > 0 ? x : 2 * std::expm1(x / 2); }},
      {"selu", ops::selu,
       [](Exact x) { return 1.0507009873554804934L * (x > 0 ? x : 1.6732632423543772848L * std::expm1(x)); }},
      {"softsign", ops::softsign, [](Exact x) { return x / (1 + std::abs(x)); }},
      {"hardsigmoid", ops::hardsigmoid, exact_hardsigmoid},
      {"hardswish", ops::hardswish, [](Exact x) { return x * exact_hardsigmoid(x); }},
  };
}

std::vector<OfTwo> functions_of_two() {
  return {
      {"pow", ops::pow, std::pow},       {"fmod", ops::fmod, std::fmod, 0},
      {"mod", ops::mod, exact_mod, 0.5}, {"copysign", ops::copysign, std::copysign, 0},
      {"atan2", ops::atan2, std::atan2}, {"div", ops::div, [](Exact a, Exact b) { return a / b; }, 0.5},
  };
}

template <class T>
std::vector<T> special_values() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values{Limits::quiet_NaN()};
  for (const T size : {T{0}, T{0.5}, T{1}, T{2}, T{2.5}, T{3}, Limits::denorm_min(), Limits::min(), Limits::max(),
                       Limits::infinity()}) {
    values.insert(values.end(), {size, -size});
  }
  return values;
}

/// For each exponent and sign, both ends of its range and some between. Most functions bend between -128 and 128, and
/// get more there.
template <class T>
std::vector<T> sweep() {
  using Limits = std::numeric_limits<T>;
  Dice dice(1);
  std::vector<T> values = special_values<T>();
  for (int exponent = Limits::min_exponent - Limits::digits; exponent < Limits::max_exponent; ++exponent) {
    std::vector<T> mantissas{1, 1 + Limits::epsilon(), 2 - Limits::epsilon()};
    for (int count = std::abs(exponent) < 8 ? 1000 : 3; count > 0; --count)
      mantissas.push_back(1 +
                          static_cast<T>(dice.between(0, (i64{1} << (Limits::digits - 1)) - 1)) * Limits::epsilon());
    for (const T mantissa : mantissas)
      values.insert(values.end(), {std::ldexp(mantissa, exponent), -std::ldexp(mantissa, exponent)});
  }
  // Here a sine or a cosine nearly vanishes, and a tangent nearly does not exist.
  for (i64 turns = 1; turns < 1 << 21; turns += 1 + turns / 64)
    values.push_back(static_cast<T>(static_cast<Exact>(turns) * std::numbers::pi_v<Exact> / 2));
  return values;
}

template <class T>
Var vector_of(const std::vector<T>& values) {
  return from_host(dtype_of<T>(), {count_of(values)}, values.data());
}

/// In units of the last place. Infinity counts as the step after the largest value. Of two zeros, the sign counts.
template <class T>
double error_in_units(T got, Exact wanted) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(got) || std::isnan(wanted)) return std::isnan(got) && std::isnan(wanted) ? 0 : infinity;
  if (got == 0 && wanted == 0) return std::signbit(got) == std::signbit(wanted) ? 0 : infinity;
  const Exact beyond = std::ldexp(Exact{1}, Limits::max_exponent);
  const Exact target = std::clamp(wanted, -beyond, beyond);
  const int exponent = std::clamp(std::ilogb(target), Limits::min_exponent - 1, Limits::max_exponent - 1);
  const Exact gap = std::abs(std::clamp<Exact>(got, -beyond, beyond) - target);
  return static_cast<double>(std::ldexp(gap, Limits::digits - 1 - exponent));
}

/// The reference has only 11 bits more than a double.
constexpr double error_of_reference = 0.01;

template <class T>
void check_sweep(const std::vector<OfOne>& functions) {
  if (dtype_of<T>() == DType::f64 && !default_device()->has_double) return;
  const std::vector<T> arguments = sweep<T>();
  const Var x = vector_of(arguments);
  Vector<Var> results;
  for (const OfOne& each : functions) results.push_back(each.function(x));
  detail::realize(results);

  for (std::size_t i = 0; i < functions.size(); ++i) {
    const OfOne& function = functions[i];
    const std::vector<T> got = elements_of<T>(results[static_cast<i64>(i)]);
    double worst = 0;
    T worst_at = 0;
    for (std::size_t j = 0; j < got.size(); ++j) {
      const Exact wanted = function.exact(arguments[j]);
      const Exact gap = std::abs(got[j] - wanted) / std::numeric_limits<T>::epsilon();
      if (arguments[j] < 0 && gap < function.accuracy.in_tail) continue;
      if (function.accuracy.flushes && got[j] == 0 && std::abs(wanted) < std::numeric_limits<T>::min()) continue;
      const double error = error_in_units(got[j], wanted);
      if (error > worst) worst_at = arguments[j];
      worst = std::max(worst, error);
    }
    INFO(text_of(function.name, " of ", dtype_of<T>(), " is worst at ", worst_at));
    CHECK(worst <= function.accuracy.units + error_of_reference);
  }
}

/// All pairs of special values, and random pairs from the sweep.
template <class T>
void check_pairs(const std::vector<OfTwo>& functions) {
  if (dtype_of<T>() == DType::f64 && !default_device()->has_double) return;
  std::vector<T> lefts;
  std::vector<T> rights;
  for (const T left : special_values<T>()) {
    for (const T right : special_values<T>()) lefts.push_back(left), rights.push_back(right);
  }
  Dice dice(2);
  const std::vector<T> values = sweep<T>();
  for (int count = 0; count < 10000; ++count) lefts.push_back(dice.among(values)), rights.push_back(dice.among(values));

  for (const OfTwo& each : functions) {
    const std::vector<T> got = elements_of<T>(each.function(vector_of(lefts), vector_of(rights)));
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (error_in_units(got[i], each.exact(lefts[i], rights[i])) <= each.units + error_of_reference) continue;
      FAIL_CHECK(text_of(each.name, "(", lefts[i], ", ", rights[i], ") is ", got[i], " in ", dtype_of<T>()));
      break;
    }
  }
}

template <class T>
void check_logarithms_of_powers() {
  if (dtype_of<T>() == DType::f64 && !default_device()->has_double) return;
  using Limits = std::numeric_limits<T>;
  const auto check = [](Var (*logarithm)(const Var&), int base, int lowest, int highest) {
    std::vector<T> powers;
    std::vector<T> exponents;
    for (int exponent = lowest; exponent <= highest; ++exponent) {
      powers.push_back(static_cast<T>(std::pow(static_cast<Exact>(base), exponent)));
      exponents.push_back(static_cast<T>(exponent));
    }
    CHECK(elements_of<T>(logarithm(vector_of(powers))) == exponents);
    if (base == 2) CHECK(elements_of<T>(ops::exp2(vector_of(exponents))) == powers);
  };
  check(ops::log2, 2, Limits::min_exponent - Limits::digits, Limits::max_exponent - 1);
  check(ops::log10, 10, Limits::min_exponent10, Limits::max_exponent10);
}

}  // namespace

TEST_CASE("the C library's functions are within their stated errors") {
  check_sweep<float>(library_functions());
  check_sweep<double>(library_functions());
  check_pairs<float>(functions_of_two());
  check_pairs<double>(functions_of_two());
}

TEST_CASE("a function gives the same bits in a vector as alone") {
  const auto results = [](bool plain_loops) {
    Settings settings;
    settings.noopt = plain_loops;
    const tests::Tuning tuning(settings);
    const Var x = vector_of(sweep<float>());
    Vector<Var> bits;
    for (const Var& y : {ops::function<Op::sin>(x), ops::function<Op::asinh>(x), ops::pow(x, x), ops::fmod(x, 3)})
      bits.push_back(ops::bitcast(ops::where(ops::isnan(y), 0, y), DType::i32));
    return elements_of<int>(ops::cat(bits, 0));
  };
  CHECK(results(true) == results(false));
}

TEST_CASE("activations are within their stated errors") {
  check_sweep<float>(activations());
  check_sweep<double>(activations());
}

TEST_CASE("logarithms of exact powers are exact") {
  check_logarithms_of_powers<float>();
  check_logarithms_of_powers<double>();
}

TEST_CASE("logaddexp is within 4 units in the last place of its larger operand, or of 1") {
  Dice dice(3);
  std::vector<float> values = sweep<float>();
  std::vector<float> others = values;
  for (float& other : others) other = dice.one_in(3) ? other : dice.among(values);
  const std::vector<float> got = elements_of<float>(ops::logaddexp(vector_of(values), vector_of(others)));
  double worst = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const Exact wanted = exact_logaddexp(values[i], others[i]);
    const bool cancels = std::abs(wanted) < 1;
    worst = std::max(
        worst, cancels ? static_cast<double>(std::abs(got[i] - wanted)) * 0x1p23 : error_in_units(got[i], wanted));
  }
  CHECK(worst <= 4);
}

TEST_CASE("the sigmoid's tail keeps five digits") {
  std::vector<float> arguments = sweep<float>();
  std::erase_if(arguments, [](float x) { return !(x > -87); });
  const std::vector<float> got = elements_of<float>(ops::sigmoid(vector_of(arguments)));
  double worst = 0;
  for (std::size_t i = 0; i < got.size(); ++i)
    worst = std::max(worst, error_in_units(got[i], exact_sigmoid(arguments[i])));
  CHECK(worst <= 1e-5 * 0x1p23);
}

}  // namespace tinygrad::detail
