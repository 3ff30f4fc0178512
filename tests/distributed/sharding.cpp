// Optimizer state and layers that are spread over the ranks train, save and resume as in one process.
#include <doctest/doctest.h>

#include <cstdint>
#include <fstream>
#include <string>
#include <tinygrad/models/gpt2.hpp>
#include <type_traits>
#include <vector>

#include "support/sandbox.hpp"
#include "world.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

/// Attention over five heads and a perceptron, whose sizes neither two nor three ranks divide.
template <bool IsParallel>
struct Block {
  template <class Parallel, class Whole>
  using Either = std::conditional_t<IsParallel, Parallel, Whole>;

  Either<dist::ColumnParallelLinear<8, 20, groups<5>, no_bias>, nn::Linear<8, 20, no_bias>> heads;
  Either<dist::RowParallelLinear<20, 8, groups<5>>, nn::Linear<20, 8>> joined;
  nn::LayerNorm<8> norm;
  Either<dist::ColumnParallelLinear<8, 13>, nn::Linear<8, 13>> up;
  Either<dist::RowParallelLinear<13, 8>, nn::Linear<13, 8>> down;
  Either<dist::RowParallelLinear<8, 8, no_bias>, nn::Linear<8, 8, no_bias>> mixed;
  Either<dist::ColumnParallelLinear<8, 7>, nn::Linear<8, 7>> output;
  TINYGRAD_MODULE(Block, heads, joined, norm, up, down, mixed, output);

  static auto attended(const Expr auto& x) {
    const Tensor by_head = x.transpose(axis<0, 1>);
    return by_head.scaled_dot_product_attention(by_head, by_head, causal).transpose(axis<0, 1>);
  }

  auto operator()(const Expr auto& tokens) const {
    if constexpr (IsParallel) {
      const Tensor x = norm(tokens + joined(attended(heads(tokens))));
      return output.gathered(mixed(x + down(up(x).gelu())));
    } else {
      const Tensor x = norm(tokens + joined(attended(heads(tokens).unflatten(axis<1>, shape<5, 4>)).flatten(axis<1>)));
      return output(mixed(x + down(up(x).gelu())));
    }
  }
};

template <bool IsParallel, class Optimizer>
struct Run {
  explicit Run(bool shards) : optimizer(nn::get_parameters(block), {.lr = 0.02, .eps = 1e-3, .weight_decay = 0.1}) {
    if (shards) optimizer = dist::sharded(optimizer);
  }

  Block<IsParallel> block;
  Optimizer optimizer;
  TINYGRAD_MODULE(Run, block, optimizer);

  void train(int first_step, int steps, Mode mode = {true}) const {
    const Tensor<float, upto<6>, 8> tokens;
    const auto step = mode([&] {
      optimizer.zero_grad();
      block(tokens).cross_entropy(tokens.argmax(axis<1>) % 7).backward();
      nn::clip_grad_norm(optimizer.params(), 0.5);
      optimizer.step();
    });
    for (int i = first_step; i < first_step + steps; ++i) {
      tokens.assign((arange<48>() * (i + 0.7)).sin().reshape(shape<6, 8>).first(axis<0>, 6 - i % 3)).realize();
      step();
    }
  }
};

template <class Made>
Made seeded(bool shards) {
  manual_seed(3);
  return Made(shards);
}

/// The same path on all ranks.
std::string path_in(const TemporaryFolder& folder) {
  std::vector<std::uint8_t> letters(512);
  std::ranges::copy(folder / "checkpoint", letters.begin());
  letters = dist::broadcast(Tensor<std::uint8_t, 512>::from(letters)).to_vector();
  return {letters.begin(), std::ranges::find(letters, 0)};
}

constexpr Tolerance follows{.absolute = 1e-4};

/// Each run goes on from the checkpoint of the other kind.
template <bool IsParallel, class Optimizer>
void check_against_one_process(Mode mode) {
  const TemporaryFolder folder;
  const std::string path = path_in(folder);
  using Spread = Run<IsParallel, Optimizer>;
  using Alone = Run<false, Optimizer>;
  const auto spread = seeded<Spread>(true);
  const auto alone = seeded<Alone>(false);
  const nn::StateDict start = nn::clone(nn::get_state_dict(alone));
  spread.train(0, 4, mode);
  alone.train(0, 4);
  check_same(dist::gather_state(spread), nn::get_state_dict(alone), follows);
  CHECK((alone.block.up.weight - start.at("block.up.weight").as<float, 13, 8>()).abs().max().item() >
        100 * follows.absolute / 4);

  dist::save_state(spread, path);
  const Alone resumed_alone(false);
  nn::load_state_dict(resumed_alone, nn::safe_load(path));
  const Spread resumed(true);
  nn::load_state_dict(resumed, nn::get_state_dict(alone));
  resumed_alone.train(4, 2);
  resumed.train(4, 2, mode);
  alone.train(4, 2);
  check_same(nn::get_state_dict(resumed_alone), nn::get_state_dict(alone), follows);
  check_same(dist::gather_state(nn::clone(resumed)), nn::get_state_dict(alone), follows);
}

std::int64_t bytes_read_so_far() {
  std::string name;
  std::int64_t bytes = 0;
  std::ifstream("/proc/thread-self/io") >> name >> bytes;
  return bytes;
}

}  // namespace

TEST_CASE("a sharded optimizer follows one process, and so does its checkpoint") {
  world();
  check_against_one_process<false, nn::optim::AdamW>({true});
}

TEST_CASE("parallel layers follow one process, and so does their checkpoint") {
  world();
  check_against_one_process<true, nn::optim::AdamW>({true});
}

TEST_CASE("and so with a rule that needs whole tensors, and without jit" * doctest::test_suite("long")) {
  world();
  check_against_one_process<true, nn::optim::LAMB>({false});
}

TEST_CASE("each rank has its share of GPT-2's optimizer state" * doctest::test_suite("long")) {
  const double share = 1.0 / world().size();
  const models::GPT2<models::gpt2_small> model;
  const nn::optim::AdamW whole(nn::get_parameters(model));
  const auto elements_in = [](const auto& optimizer) {
    double count = 0;
    for (const auto& [name, tensor] : nn::get_state_dict(optimizer)) count += static_cast<double>(tensor.numel());
    return count;
  };
  CHECK(elements_in(whole) > 2 * 124e6);
  CHECK(elements_in(dist::sharded(whole)) / elements_in(whole) == doctest::Approx(share).epsilon(1e-5));
}

TEST_CASE("a rank reads only its slice of a large file" * doctest::test_suite("long")) {
  constexpr int side = 3000;
  const TemporaryFolder folder;
  const std::string path = path_in(folder);
  const Tensor weight = (arange<side * side>() % 1001).cast(dtype<float>).reshape(shape<side, side>);
  dist::save_state(nn::StateDict{{"0.weight", weight}, {"1.weight", weight}}, path);

  const std::tuple<dist::ColumnParallelLinear<side, side, no_bias>, dist::RowParallelLinear<side, side, no_bias>>
      layers;
  const std::int64_t before = bytes_read_so_far();
  nn::load_state_dict(layers, nn::safe_load(path));
  const auto bytes = static_cast<double>(bytes_read_so_far() - before);
  if (before > 0) CHECK(bytes / (8.0 * side * side) == doctest::Approx(1.0 / world().size()).epsilon(0.01));
  for (const auto& [name, whole] : dist::gather_state(layers))
    CHECK((whole.as<float, side, side>().to(weight.device()) == weight).all().item());
}

TEST_CASE("an overflow on one rank makes all of them skip the step") {
  const int last = world().size() - 1;
  const dist::ColumnParallelLinear<2, 6> layer;
  const nn::optim::SGD sgd(nn::get_parameters(layer), {.lr = 1});
  nn::optim::LossScaler scaler({.initial_scale = 8});
  const nn::StateDict start = nn::clone(dist::gather_state(layer));
  scaler.scale(layer(ones<2>()).sum() * (world().rank() == last ? inf : 1)).backward();
  scaler.step(sgd);
  check_same(dist::gather_state(layer), start);
  check_values(scaler.current_scale(), {4});
}

TEST_CASE("what would silently mix up or lose the parts is refused") {
  if (world().size() == 1) return;
  const TemporaryFolder folder;
  const dist::ColumnParallelLinear<2, 6> layer;
  const nn::StateDict parts = nn::get_state_dict(layer);
  check_error([&] { nn::safe_save(parts, folder / "parts"); }, {"bias", "dist::save_state"});
  check_error([&] { nn::load_state_dict(nn::Linear<2, 3>(), parts); }, {"weight", "gather_state"});
  check_error([&] { nn::load_state_dict(layer, nn::get_state_dict(nn::Linear<2, 3>())); }, {"needs float32(6, 2)"});
  check_error([&] { dist::broadcast_state(layer); }, {"another part of bias"});
  check_error([&] { dist::average_gradients(nn::get_parameters(layer)); }, {"another part of bias"});
  check_error([&] { dist::save_state(layer, folder / "missing/file"); }, {"missing/file"});
  check_error([] { dist::ColumnParallelLinear<2, 6, groups<1>>(); }, {"cannot divide 1 heads"});
  check_error([] { dist::RowParallelLinear<6, 2>()(ones<6>().first(axis<0>, 5)); }, {"RowParallelLinear", "5"});
}
