// A draw picks a quantile of the tokens in order of likelihood. Sorting a whole vocabulary would take longer than a
// small model takes for a token, so passes over blocks of logits first narrow down where that quantile can lie.
#include "sampler.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <limits>
#include <numbers>

namespace examples {
namespace {

/// Every processor has vectors of this size, and at -O2 the compilers would not use them for these loops.
using Floats = float __attribute__((vector_size(16)));
using Bits = std::uint32_t __attribute__((vector_size(16)));
constexpr std::size_t lanes = 4;
constexpr std::size_t block_size = 64;
constexpr float lowest = std::numeric_limits<float>::lowest();

Floats load(const float* values) {
  Floats vector;
  std::memcpy(&vector, values, sizeof vector);
  return vector;
}

Floats larger(Floats a, Floats b) { return a > b ? a : b; }

/// Calls `visit` with the position and the values of each block. The last is filled up with the lowest float.
template <class Visit>
void for_each_block(std::span<const float> values, Visit visit) {
  std::array<float, block_size> last{};
  last.fill(lowest);
  std::ranges::copy(values.last(values.size() % block_size), last.begin());
  for (std::size_t at = 0; at < values.size(); at += block_size) {
    visit(at, at + block_size <= values.size() ? &values[at] : last.data());
  }
}

/// Writes 2^((logit - peak) * scale) for a block, with a relative error below 2e-7, and returns the sum. Weights stop
/// at 2^-100, before floats become subnormal and slow. As one loop, this would wait on its long chain of operations.
float weigh_block(const float* logits, float peak, float scale, float* weights) {
  constexpr float rounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  std::array<Floats, block_size / lanes> fractions;
  std::array<Bits, block_size / lanes> exponents;
  for (std::size_t at = 0; at < fractions.size(); ++at) {
    const Floats power = larger((load(logits + at * lanes) - peak) * scale, Floats{} - 100.F);
    const Floats rounded = power + rounder;
    fractions[at] = power - (rounded - rounder);
    exponents[at] = std::bit_cast<Bits>(rounded) << 23;
  }
  Floats sum{};
  for (std::size_t at = 0; at < fractions.size(); ++at) {
    const Floats f = fractions[at];
    const Floats square = f * f;
    // Interpolates (2^f - 1) / f at the Chebyshev nodes of [-1/2, 1/2].
    const Floats quotient = (0.6931472F + 0.2402265F * f) +
                            square * ((0.05550357F + 0.009618083F * f) + square * (0.0013390863F + 0.00015453163F * f));
    const auto weight = std::bit_cast<Floats>(std::bit_cast<Bits>(1.F + f * quotient) + exponents[at]);
    std::memcpy(weights + at * lanes, &weight, sizeof weight);
    sum += weight;
  }
  return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

}  // namespace

/// Finds quantiles among candidates by sorting only the narrow band of logits in which each one lies.
class Sampler::Ranking {
 public:
  struct Quantile {
    int token;
    double mass;  ///< the weight of this token and of all before it
  };

  /// The candidates' logits are from `least` to `peak`.
  Ranking(std::span<const Candidate> candidates, std::span<const float> weights, float least, float peak)
      : candidates_(candidates), weights_(weights), peak_(peak) {
    bands_per_logit_ = (band_count - 1) / std::max(static_cast<double>(peak) - least, 1e-30);
    for (const Candidate& candidate : candidates) masses_[band_of(candidate)] += weight_of(candidate);
  }

  [[nodiscard]] double mass() const { return std::reduce(masses_.begin(), masses_.end()); }

  /// The first token with which the weights add up to `mass`, or the last if rounding leaves them short of it.
  [[nodiscard]] Quantile at(double mass) const {
    std::size_t band = 0;
    double sum = 0;
    for (std::size_t next = 1; next < band_count && sum + masses_[band] < mass; ++next) {
      if (masses_[next] == 0) continue;
      sum += masses_[band];
      band = next;
    }
    std::vector<Candidate> members;
    for (const Candidate& candidate : candidates_) {
      if (band_of(candidate) == band) members.push_back(candidate);
    }
    std::sort(members.begin(), members.end());
    for (const Candidate& member : members) {
      sum += weight_of(member);
      if (sum >= mass) return {member.token, sum};
    }
    return {members.back().token, sum};
  }

 private:
  static constexpr std::size_t band_count = 1024;

  [[nodiscard]] std::size_t band_of(const Candidate& candidate) const {
    return static_cast<std::size_t>(static_cast<int>((peak_ - candidate.logit) * bands_per_logit_));
  }
  [[nodiscard]] double weight_of(const Candidate& candidate) const {
    return weights_[static_cast<std::size_t>(candidate.token)];
  }

  std::span<const Candidate> candidates_;
  std::span<const float> weights_;
  double peak_;
  double bands_per_logit_;
  std::array<double, band_count> masses_{};
};

Sampler::Sampler(double temperature, std::int64_t top_k, std::int64_t seed, double top_p)
    : temperature_(temperature),
      top_k_(static_cast<std::size_t>(top_k)),
      top_p_(top_p),
      random_(static_cast<std::uint64_t>(seed)) {
  if (!std::isfinite(temperature) || temperature < 0) fail("the temperature must be 0 or more, not ", temperature);
  if (top_k < 0) fail("top-k must be 0 or more, not ", top_k);
  if (std::isnan(top_p) || top_p <= 0 || top_p > 1) fail("top-p must be above 0 and at most 1, not ", top_p);
}

int Sampler::operator()(std::span<const float> logits) {
  if (logits.empty()) fail("there are no logits to sample from");
  find_peaks(logits);
  if (temperature_ == 0) return likeliest(logits, 1)[0].token;
  return top_k_ == 0 ? draw_among_all(logits) : draw_among_top_k(logits);
}

void Sampler::find_peaks(std::span<const float> logits) {
  peaks_.resize((logits.size() + block_size - 1) / block_size);
  Floats zeros{};  // Zero times anything that is not finite is NaN.
  for_each_block(logits, [&](std::size_t begin, const float* block) {
    Floats peak = load(block);
    Floats block_zeros{};
#pragma GCC unroll 8
    for (std::size_t at = 0; at < block_size; at += 2 * lanes) {
      const Floats first = load(block + at);
      const Floats second = load(block + at + lanes);
      peak = larger(peak, larger(first, second));
      block_zeros += first * 0.F * second;
    }
    zeros += block_zeros;
    peak = larger(peak, Floats{peak[2], peak[3], peak[0], peak[1]});
    peaks_[begin / block_size] = larger(peak, Floats{peak[1], peak[0], peak[3], peak[2]})[0];
  });
  if (zeros[0] + zeros[1] + zeros[2] + zeros[3] != 0) {
    fail("the model's output is not finite, so its weights are damaged");
  }
}

/// The tokens whose logit is `least` or more.
std::span<Sampler::Candidate> Sampler::gather(std::span<const float> logits, float least) {
  candidates_.resize(logits.size());
  Candidate* end = candidates_.data();
  for (std::size_t block = 0; block < peaks_.size(); ++block) {
    if (peaks_[block] < least) continue;
    const std::size_t block_end = std::min((block + 1) * block_size, logits.size());
    for (std::size_t token = block * block_size; token < block_end; ++token) {
      const float logit = logits[token];
      *end = {logit, static_cast<int>(token)};
      end += logit >= least;  // A branch here would often be mispredicted.
    }
  }
  return {candidates_.data(), end};
}

std::span<Sampler::Candidate> Sampler::likeliest(std::span<const float> logits, std::size_t count) {
  float least = lowest;
  if (count <= peaks_.size()) {  // Then `count` logits reach the peak of that rank.
    std::vector<float> highest_peaks(count);
    std::partial_sort_copy(peaks_.begin(), peaks_.end(), highest_peaks.begin(), highest_peaks.end(), std::greater());
    least = highest_peaks.back();
  }
  const std::span<Candidate> candidates = gather(logits, least);
  const std::span<Candidate> best = candidates.first(std::min(count, candidates.size()));
  std::partial_sort(candidates.begin(), candidates.begin() + std::ssize(best), candidates.end());
  return best;
}

int Sampler::draw_among_top_k(std::span<const float> logits) {
  const std::span<const Candidate> allowed = likeliest(logits, top_k_);
  std::vector<double> weights;
  weights.reserve(allowed.size());
  for (const Candidate& candidate : allowed) {
    weights.push_back(std::exp((candidate.logit - allowed[0].logit) / temperature_));
  }
  if (top_p_ < 1) {
    std::vector<double> sums(weights.size());
    std::partial_sum(weights.begin(), weights.end(), sums.begin());
    weights.resize(static_cast<std::size_t>(std::ranges::lower_bound(sums, top_p_ * sums.back()) - sums.begin()) + 1);
  }
  return allowed[std::discrete_distribution<std::size_t>(weights.begin(), weights.end())(random_)].token;
}

/// Gives each token its chance relative to the likeliest, and returns the sum.
double Sampler::weigh(std::span<const float> logits, float peak) {
  const double largest = std::numeric_limits<float>::max();
  const auto scale = static_cast<float>(std::min(std::numbers::log2e / temperature_, largest));
  weights_.resize(peaks_.size() * block_size);
  double total = 0;
  for_each_block(logits, [&](std::size_t begin, const float* block) {
    total += weigh_block(block, peak, scale, &weights_[begin]);
  });
  return total - std::accumulate(weights_.begin() + std::ssize(logits), weights_.end(), 0.0);  // less the filling
}

int Sampler::draw_among_all(std::span<const float> logits) {
  const float peak = std::ranges::max(peaks_);
  const double total = weigh(logits, peak);
  const auto draw = std::generate_canonical<double, std::numeric_limits<double>::digits>(random_);
  const double share = top_p_ < 1 ? top_p_ : draw;

  // If `count` tokens could not make up what lies beyond the share, the share ends among heavier ones. That is certain
  // for the whole vocabulary, but a model's long tail is so light that far fewer usually do.
  const auto ranking_for = [&](std::size_t count) {
    const double lightest = (1 - share) * total / static_cast<double>(count);
    const double bound = std::clamp<double>(peak + temperature_ * std::log(lightest), lowest, peak);
    const float least = std::nextafter(static_cast<float>(bound), lowest);
    return Ranking(gather(logits, least), weights_, least, peak);
  };
  Ranking ranking = ranking_for(logits.size() / 16 + 1);
  if (ranking.mass() < share * total) ranking = ranking_for(logits.size());
  const Ranking::Quantile last = ranking.at(share * total);
  return top_p_ < 1 ? ranking.at(draw * last.mass).token : last.token;
}

}  // namespace examples
