// Trains a GPT-2 on one text with AdamW. All that the next step depends on fits in one checkpoint file.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <tinygrad.hpp>
#include <utility>
#include <vector>

#include "files.hpp"
#include "gpt2_folder.hpp"

namespace examples {

/// Each step takes `Batch` passages of `Length` tokens.
template <class Model, std::int64_t Batch, std::int64_t Length>
class Trainer {
 public:
  Trainer(const Model& model, std::vector<int> tokens)
      : state_{model, AdamW(tinygrad::nn::get_parameters(model)), checksum_of(tokens)},
        tokens_(std::move(tokens)),
        replay_(tinygrad::jit(Step{state_})) {
    if (std::ssize(tokens_) <= Length)
      fail("the text has ", tokens_.size(), " tokens; training needs at least ", Length + 1);
  }

  /// Goes on exactly as the trainer that saved `path` would have.
  static Trainer resume(const std::string& path, std::vector<int> tokens) {
    const tinygrad::nn::StateDict saved = tinygrad::nn::safe_load(path);
    require_size(saved, Model::config);
    if (saved.at("text_checksum").as<std::uint64_t>().item() != checksum_of(tokens)) {
      fail(path, ": was trained on another text; to train its weights on this one, give its folder as --weights");
    }
    Trainer trainer(Model(count_layers(saved)), std::move(tokens));
    tinygrad::nn::load_state_dict(trainer.state_, saved);
    trainer.steps_ = saved.at("optimizer.step").as<std::int64_t>().item();
    return trainer;
  }

  void save(const std::string& path) const { tinygrad::nn::safe_save(tinygrad::nn::get_state_dict(state_), path); }

  [[nodiscard]] const Model& model() const { return state_.model; }
  [[nodiscard]] std::int64_t steps() const { return steps_; }
  void set_lr(double lr) const { state_.optimizer.set_lr(lr); }

  /// Returns the loss before the update, and throws if that is not finite.
  float step() {
    std::vector<int> passages;
    for (std::int64_t row = 0; row < Batch; ++row) {
      const auto start = tokens_.begin() + start_of(steps_ * Batch + row);
      passages.insert(passages.end(), start, start + Length + 1);
    }
    const float loss = replay_(Passages::from(passages)).item();
    if (!std::isfinite(loss)) fail("the loss of step ", steps_ + 1, " is not finite; try a lower learning rate");
    ++steps_;
    return loss;
  }

 private:
  using AdamW = tinygrad::nn::optim::AdamW;
  using Passages = tinygrad::Tensor<int, Batch, Length + 1>;

  struct State {
    Model model;
    AdamW optimizer;
    tinygrad::Tensor<std::uint64_t> text_checksum;
    TINYGRAD_MODULE(State, model, optimizer, text_checksum);
  };

  struct Step {
    State state;

    tinygrad::Tensor<float> operator()(const Passages& passages) const {
      using namespace tinygrad;
      const Tensor logits = state.model(passages.slice(all, range<0, Length>));
      Tensor loss = logits.sparse_categorical_crossentropy(passages.slice(all, range<1>));
      loss.backward();
      state.optimizer.step();
      state.optimizer.zero_grad();  // Here rather than at the start, so that no gradient outlives its update.
      return loss;
    }
  };

  /// FNV-1a over whole tokens.
  static std::uint64_t checksum_of(const std::vector<int>& tokens) {
    std::uint64_t sum = 0xCBF29CE484222325;
    for (const int token : tokens) sum = (sum ^ static_cast<std::uint64_t>(token)) * 0x100000001B3;
    return sum;
  }

  /// Multiples of the golden ratio spread evenly over the text however few there are, and need no random state.
  [[nodiscard]] std::int64_t start_of(std::int64_t passage) const {
    const std::uint64_t fraction = static_cast<std::uint32_t>(passage) * 0x9E3779B9U;
    return static_cast<std::int64_t>(fraction * (tokens_.size() - Length) >> 32);
  }

  State state_;
  std::vector<int> tokens_;
  decltype(tinygrad::jit(std::declval<Step>())) replay_;
  std::int64_t steps_ = 0;
};

}  // namespace examples
