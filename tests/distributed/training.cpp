// Several ranks train as one process would on the whole batch.
#include <doctest/doctest.h>

#include <algorithm>
#include <sstream>
#include <string>
#include <vector>

#include "world.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

template <auto... NormTags>
struct Net {
  nn::Conv2d<3, 8, 3, no_bias> conv;
  nn::BatchNorm<8, NormTags...> norm;
  nn::Linear<288, 1024> hidden;  // fills the first bucket
  nn::BatchNorm<1024, no_bias, no_running_stats, NormTags...> hidden_norm;
  nn::Linear<1024, 10> output;
  TINYGRAD_MODULE(Net, conv, norm, hidden, hidden_norm, output);

  auto operator()(const Expr auto& x) const {
    return output(hidden_norm(hidden(norm(conv(x)).silu().flatten(axis<1>))).tanh());
  }
};

constexpr int whole_batch = 12;
using Images = Tensor<float, whole_batch, 3, 8, 8>;
using Labels = Tensor<int, whole_batch>;

template <class Model>
auto training_step(const Model& net, bool averages) {
  const nn::optim::SGD sgd(nn::get_parameters(net), {.lr = 0.02, .momentum = 0.9});
  return [=](const auto& images, const auto& labels) {
    const Training training;
    sgd.zero_grad();
    net(images).cross_entropy(labels).backward();
    if (averages) dist::average_gradients(sgd.params());
    sgd.step();
  };
}

template <int Ranks>
void check_training(bool replays, int steps) {
  constexpr int share = whole_batch / Ranks;
  manual_seed(static_cast<std::uint64_t>(world().rank()));
  const Net<synced> net;
  dist::broadcast_state(net);
  const Net<> alone;
  nn::load_state_dict(alone, nn::get_state_dict(net));
  const nn::StateDict start = nn::clone(nn::get_state_dict(net));

  const auto step = training_step(net, true);
  const auto replayed = jit(step);
  const auto step_alone = jit(training_step(alone, false));
  manual_seed(7);
  for (int done = 0; done < steps; ++done) {
    // Each rank's images have a mean of their own, which statistics per rank would hide.
    const Images images =
        (randn<whole_batch, 3, 8, 8>() + linspace<whole_batch>(-2, 2).reshape(shape<-1, 1, 1, 1>)).realize();
    const Labels labels = randint<whole_batch>(0, 10).realize();
    const Tensor own_images = images.narrow(axis<0>, world().rank() * share, length<share>);
    const Tensor own_labels = labels.narrow(axis<0>, world().rank() * share, length<share>);
    replays ? replayed(own_images, own_labels) : step(own_images, own_labels);
    step_alone(images, labels);
  }
  check_same(nn::get_state_dict(net), nn::get_state_dict(alone), {.absolute = 1e-4});
  for (const auto& [name, tensor] : nn::get_state_dict(net)) check_same_bits_on_all_ranks(tensor);
  CHECK((net.conv.weight - start.at("conv.weight").as<float, 8, 3, 3, 3>()).abs().max().item() > 1e-3);
}

void check_training(bool replays, int steps) {
  REQUIRE(world().size() <= 3);
  (world().size() == 1   ? check_training<1>
   : world().size() == 2 ? check_training<2>
                         : check_training<3>)(replays, steps);
}

}  // namespace

TEST_CASE("with synced statistics the weights are one process's, and the same bits on each rank") {
  check_training(true, 20);
}

TEST_CASE("and so without jit" * doctest::test_suite("long")) { check_training(false, 3); }

TEST_CASE("synced statistics weigh each rank by the length of its batch, which may be 0") {
  const Training training;
  const Tensor whole = linspace<4>(0, 3).square().unsqueeze(axis<1>);
  // The last rank has three rows, the one before it one, and any other none.
  const int from_last = world().size() - 1 - world().rank();
  const int count = world().size() == 1 ? 4 : std::max(3 - 2 * from_last, 0);
  const auto own_rows = [&](const auto& x) { return Tensor(x.roll(-3 * from_last, axis<0>).first(axis<0>, count)); };
  const nn::BatchNorm<1, synced> norm;
  const nn::BatchNorm<1> alone;
  check_same(norm(own_rows(whole)), own_rows(alone(whole)), float_rounding);
  check_same(nn::get_state_dict(norm), nn::get_state_dict(alone), float_rounding);
}

TEST_CASE("by default each rank has its own statistics") {
  const Training training;
  const nn::BatchNorm<2> norm;
  norm(full<4, 2>(world().rank() * 10)).realize();
  check_values(norm.running_mean, Values(2, world().rank()), float_rounding);
}

TEST_CASE("gradients of several types, tied, frozen or accumulated, are averaged once") {
  const double own = world().rank() + 1;
  const double mean = (world().size() + 1) / 2.0;
  with_and_without_jit([&](Mode mode) {
    const Tensor small = ones<3>(dtype<half>).requires_grad();
    const Tensor wide = ones<2, 2>(dtype<double>).requires_grad();
    const Tensor unreached = ones<5>().requires_grad();
    mode([&] {
      for (int pass = 0; pass < 2; ++pass) ((small.sum() + wide.sum()) * own).backward();
      dist::average_gradients({small, wide, unreached, small});
    })();
    check_values(small.grad(), Values(3, 2 * mean));
    check_values(wide.grad(), Values(4, 2 * mean));
    check_values(unreached.grad(), Values(5, 0));
  });
}
