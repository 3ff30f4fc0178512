// Compares expressions with PyTorch's results. An expression's own text names them, so a stored value can only be
// compared with the call that it claims to be of.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <set>
#include <string>
#include <tinygrad.hpp>
#include <tuple>
#include <utility>
#include <vector>

#include "golden/stored.hpp"
#include "support/tensors.hpp"
#include "tinygrad/graph/ops/reduce.hpp"

/// A test case whose body sees the members of `Comparison`. It fails unless it compares all that is stored for `topic`.
#define GOLDEN_TOPIC(topic)                                                           \
  struct topic##_topic : tests::golden::Comparison {                                  \
    using Comparison::Comparison;                                                     \
    void compare_cases();                                                             \
  };                                                                                  \
  const bool topic##_has_test = tests::golden::tested_topics().insert(#topic).second; \
  TEST_CASE(#topic) {                                                                 \
    topic##_topic comparison(#topic);                                                 \
    comparison.compare_cases();                                                       \
    comparison.finish();                                                              \
  }                                                                                   \
  void topic##_topic::compare_cases()

/// The type, shape and values of a tensor, or of a tuple, list or state dict of them, and the gradients.
#define COMPARE(...) start_case(#__VA_ARGS__, tests::Place()).compare(__VA_ARGS__)

/// The type and distribution of a random tensor, which is drawn as often as that takes.
#define COMPARE_DISTRIBUTION(...) \
  start_case(#__VA_ARGS__, tests::Place()).compare_distribution([&]() -> tinygrad::AnyTensor { return __VA_ARGS__; })

namespace tests::golden {

inline std::set<std::string>& tested_topics() {
  static std::set<std::string> topics;
  return topics;
}

/// The loss whose gradients are compared, as in store.py.
inline tinygrad::detail::Var weighted_sum(const tinygrad::nn::StateDict& results) {
  using namespace tinygrad::detail;
  Var total = ops::zeros({}, DType::f32);
  int position = 0;
  for (const auto& [name, result] : results) {
    const Var elements = var_of(result);
    if (!is_float(elements.dtype())) continue;
    std::vector<float> weights(static_cast<std::size_t>(elements.numel()));
    for (float& weight : weights) weight = (static_cast<float>(position++ * 7 % 23) - 10.5F) / 8;
    total = total + ops::sum(elements * from_host(DType::f32, elements.shape(), weights.data()));
  }
  return total;
}

/// Results wait for `finish`, which computes them together: one schedule compiles its kernels faster than many.
class Comparison : public Inputs {
 public:
  explicit Comparison(const std::string& topic) {
    REQUIRE_MESSAGE(stored().topics.contains(topic), "make.py has no topic ", topic);
    cases_ = &stored().topics.at(topic);
  }

  Comparison& start_case(const std::string& expression, Place place) {
    INFO(std::string(place.file), ":", place.line);
    REQUIRE_MESSAGE(cases_->contains(expression), "make.py has no case ", expression);
    expression_ = expression;
    place_ = place;
    sources_ = leaves;
    return *this;
  }

  /// Gives a layer the weights that PyTorch's had in the current case.
  template <class Layer>
  const Layer& loaded(const Layer& layer) {
    load(tinygrad::nn::get_state_dict(layer));
    return layer;
  }

  void compare(const tinygrad::nn::StateDict& results) {
    for (const auto& [part, result] : results) expect(part, result);
    const tinygrad::nn::StateDict wanted = parts_under("gradient.");
    if (wanted.empty()) return;

    using namespace tinygrad::detail;
    Vector<Var> sources;
    for (const auto& entry : wanted) sources.push_back(var_of(sources_.at(entry.first)));
    const Vector<Var> gradients = gradients_of(weighted_sum(results), sources);
    auto gradient = gradients.begin();
    for (const auto& entry : wanted) expect("gradient." + entry.first, tensor_of<tinygrad::AnyTensor>(*gradient++));
  }

  void compare(const std::vector<tinygrad::AnyTensor>& results) {
    tinygrad::nn::StateDict parts;
    for (const tinygrad::AnyTensor& result : results) parts.emplace(std::to_string(parts.size()), result);
    compare(parts);
  }

  void compare(const tinygrad::AnyTensor& result) { compare(std::vector{result}); }

  template <class... Results>
  void compare(const std::tuple<Results...>& results) {
    std::apply([this](const Results&... each) { this->compare(std::vector<tinygrad::AnyTensor>{each...}); }, results);
  }

  void compare_distribution(const std::function<tinygrad::AnyTensor()>& draw) {
    constexpr std::size_t enough = 16384;
    INFO(std::string(place_.file), ":", place_.line, ": ", expression_);
    tinygrad::manual_seed(0);
    CHECK(std::string(draw().dtype_name()) == std::string(take("type").dtype_name()));
    Values sample;
    while (sample.size() < enough) {
      const Values more = values_of(draw());
      sample.insert(sample.end(), more.begin(), more.end());
    }
    const auto size = static_cast<double>(sample.size());
    const Values cuts = values_of(take("cuts"));
    const Values shares = values_of(take("shares"));
    for (std::size_t i = 0; i < cuts.size(); ++i) {
      const auto below = std::count_if(sample.begin(), sample.end(), [cut = cuts[i]](double v) { return v < cut; });
      const double standard_error = std::sqrt(shares[i] * (1 - shares[i]) / size);
      CHECK_MESSAGE(std::abs(static_cast<double>(below) / size - shares[i]) <= 5 * standard_error, "below ", cuts[i]);
    }
  }

  void finish() const {
    std::vector<tinygrad::AnyTensor> results;
    for (const Expectation& each : expectations_) results.push_back(each.result);
    tinygrad::realize(results);
    for (const Expectation& each : expectations_) {
      INFO(each.name);
      check_same(each.result, each.wanted, tolerance_for(each.wanted), each.place);
    }
    for (const auto& [expression, parts] : *cases_) {
      for (const auto& part : parts) {
        const std::string name = name_of(expression, part.first);
        CHECK_MESSAGE(taken_.contains(name), "no test compares ", name);
      }
    }
  }

  Tolerance float_tolerance = float_rounding;  ///< for the whole topic

 private:
  struct Expectation {
    std::string name;
    Place place;
    tinygrad::AnyTensor result;
    tinygrad::AnyTensor wanted;
  };

  static std::string name_of(const std::string& expression, const std::string& part) {
    return expression + ", part " + part;
  }

  /// A 16-bit float may be one unit in the last place off, as a float32 that differs slightly may round the other way.
  [[nodiscard]] Tolerance tolerance_for(const tinygrad::AnyTensor& wanted) const {
    if (wanted.dtype_name() == "float32") return float_tolerance;
    if (wanted.dtype_name() == "float16") return {.relative = 0x1p-10};
    if (wanted.dtype_name() == "bfloat16") return {.relative = 0x1p-7};
    if (wanted.dtype_name() == "float64") return {.relative = 1e-13};
    return {};
  }

  /// A stored part of the current case, which from now on counts as compared.
  tinygrad::AnyTensor take(const std::string& part) {
    INFO(expression_);
    taken_.insert(name_of(expression_, part));
    return cases_->at(expression_).at(part);
  }

  tinygrad::nn::StateDict parts_under(const std::string& prefix) {
    tinygrad::nn::StateDict parts;
    for (const auto& [name, part] : cases_->at(expression_)) {
      if (name.starts_with(prefix)) parts.emplace(name.substr(prefix.size()), take(name));
    }
    return parts;
  }

  void load(const tinygrad::nn::StateDict& layer) {
    tinygrad::nn::load_state_dict(layer, parts_under("state."));
    sources_.insert(layer.begin(), layer.end());
  }

  void expect(const std::string& part, const tinygrad::AnyTensor& result) {
    expectations_.push_back({name_of(expression_, part), place_, result, take(part)});
  }

  const Cases* cases_ = nullptr;
  std::vector<Expectation> expectations_;
  std::set<std::string> taken_;

  // Of the current case.
  std::string expression_;
  Place place_;
  tinygrad::nn::StateDict sources_;  ///< what it may be differentiated by
};

}  // namespace tests::golden
