// Modules: listing, loading, copying and saving their tensors.
#include <doctest/doctest.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tinygrad.hpp>
#include <tuple>
#include <vector>

#include "support/sandbox.hpp"
#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

using Names = std::vector<std::string>;
using Pair = Tensor<float, 2>;

template <class T = float>
struct Net {
  nn::Linear<3, 2, dtype<T>> linear;
  nn::BatchNorm<2, dtype<T>> norm;
  TINYGRAD_MODULE(Net, linear, norm);
};

struct Tied {
  nn::Embedding<2, 3> embedding;
  nn::Linear<3, 2, no_bias> head;
  TINYGRAD_MODULE(Tied, embedding, head);

  Tied() { head.weight = embedding.weight; }
};

Names names_in(const nn::StateDict& state) {
  Names names;
  for (const auto& entry : state) names.push_back(entry.first);
  return names;
}

nn::StateDict snapshot_of(const auto& module) { return nn::clone(nn::get_state_dict(module)); }

}  // namespace

TEST_CASE("a module lists its tensors through every kind of container") {
  struct Empty {
    TINYGRAD_MODULE(Empty);
  };
  struct Everything {
    Pair buffer;
    std::array<nn::RMSNorm<2>, 2> array;
    std::vector<std::vector<Pair>> nested{{}, {Pair().requires_grad()}};
    std::tuple<Empty, nn::Linear<3, 2, no_bias>> tuple;
    std::optional<Pair> present = Pair();
    std::optional<Pair> absent;
    std::map<std::string, AnyTensor> map{{"key", Pair()}};
    TINYGRAD_MODULE(Everything, tuple, buffer, array, nested, present, absent, map);
  };
  const Everything module;
  CHECK(names_in(nn::get_state_dict(module)) ==
        Names{"array.0.weight", "array.1.weight", "buffer", "map.key", "nested.1.0", "present", "tuple.1.weight"});
  CHECK(names_in(nn::get_state_dict(module.array, "norms")) == Names{"norms.0.weight", "norms.1.weight"});
  const std::vector<AnyTensor> parameters = nn::get_parameters(module);
  REQUIRE(parameters.size() == 4);
  CHECK(parameters[0].shape() == std::vector<std::int64_t>{2, 3});
}

TEST_CASE("parameters leave out buffers, frozen tensors and repeats") {
  const Net<> net;
  CHECK(nn::get_parameters(net).size() == 4);
  CHECK(nn::get_parameters(net, Tied(), net).size() == 5);
  net.linear.bias.requires_grad(false);
  CHECK(nn::get_parameters(net).size() == 3);
}

TEST_CASE("layers start from PyTorch's distributions") {
  const auto check_uniform = [](const AnyTensor& weight, double bound) {
    const Values values = values_of(weight);
    const auto [least, most] = std::minmax_element(values.begin(), values.end());
    CHECK(*least == doctest::Approx(-bound).scale(0).epsilon(0.02));
    CHECK(*most == doctest::Approx(bound).scale(0).epsilon(0.02));
  };
  manual_seed(0);
  check_uniform(nn::Linear<100, 10>().weight, 0.1);
  check_uniform(nn::Linear<4, 1000>().bias, 0.5);
  check_uniform(nn::Conv2d<8, 10, 5, groups<2>>().weight, 0.1);
  check_uniform(nn::ConvTranspose2d<10, 4, 5>().weight, 0.1);
  check_uniform(nn::GRUCell<100, 4>().weight_ih, 0.5);
  check_values(nn::Embedding<100, 100>().weight.std(), {1}, {.relative = 0.03});
}

TEST_CASE("a state dict holds handles, and loading one copies values") {
  const Net<> source;
  const Net<> target;
  const nn::StateDict live = nn::get_state_dict(source);
  source.linear.bias.assign(Pair{1, 2});
  nn::load_state_dict(target, live);
  check_same(nn::get_state_dict(target), live);
  CHECK(nn::get_parameters(target).size() == 4);

  source.linear.bias.assign(7);
  check_values(live.at("linear.bias"), {7, 7});
  check_values(target.linear.bias, {1, 2});
}

TEST_CASE("a load that does not fit lists every problem, and changes nothing") {
  const Net<> net;
  const nn::StateDict before = snapshot_of(net);
  nn::StateDict state = nn::get_state_dict(Net<>());
  state.erase("norm.bias");
  state.erase("norm.running_var");
  state["extra"] = Pair();
  state["linear.bias"] = zeros<3>();
  state["norm.weight"] = Tensor<int, 2>();
  check_error([&] { nn::load_state_dict(net, state); },
              {"missing: norm.bias", "missing: norm.running_var", "unused: extra",
               "wrong shape: linear.bias needs float32(2), got float32(3)", "wrong type: norm.weight"});
  check_error([&] { nn::load_state_dict(net, state, {.strict = false}); }, {"wrong shape", "wrong type"});
  check_same(nn::get_state_dict(net), before);

  state.erase("linear.bias");
  state.erase("norm.weight");
  const nn::LoadReport report = nn::load_state_dict(net, state, {.strict = false});
  CHECK(report.missing == Names{"linear.bias", "norm.bias", "norm.running_var", "norm.weight"});
  CHECK(report.unused == Names{"extra"});
  check_same(net.linear.weight, state.at("linear.weight"));
}

TEST_CASE("loading converts between float types") {
  const Net<> source;
  const Net<half> narrow;
  source.linear.bias.assign(Pair{0.1F, 1e6F});
  nn::load_state_dict(narrow, nn::get_state_dict(source));
  check_same(narrow.linear.bias, Tensor<half, 2>{0.1F, inf});
}

TEST_CASE("a module can be loaded from its own tensors under other names") {
  const std::array pair{Pair{1, 2}, Pair{3, 4}};
  nn::load_state_dict(pair, {{"0", pair[1]}, {"1", pair[0]}});
  check_values(pair[0], {3, 4});
  check_values(pair[1], {1, 2});
}

TEST_CASE("tied weights need one of their names, and stay tied") {
  const Tied tied;
  CHECK(names_in(nn::get_state_dict(tied)) == Names{"embedding.weight", "head.weight"});
  nn::load_state_dict(tied, {{"head.weight", ones<2, 3>()}});
  check_values(tied.embedding.weight, Values(6, 1));

  const Tied copy = nn::clone(tied);
  copy.head.weight.assign(2);
  check_values(copy.embedding.weight, Values(6, 2));
  check_values(tied.embedding.weight, Values(6, 1));
}

TEST_CASE("a clone has the values and the frozen parts of its source, and nothing in common with it") {
  const Net<> net;
  net.norm.bias.requires_grad(false);
  const nn::StateDict before = snapshot_of(net);
  const Net<> copy = nn::clone(net);
  check_same(nn::get_state_dict(copy), before);
  CHECK(nn::get_parameters(copy).size() == 3);

  copy.linear.bias.sum().backward();
  nn::optim::SGD(nn::get_parameters(copy), {.lr = 1}).step();
  check_same(copy.linear.bias, net.linear.bias - 1);
  check_same(nn::get_state_dict(net), before);
  check_values(net.linear.bias.grad(), {0, 0});
}

TEST_CASE("an optimizer and a schedule that are cloned with their model serve the copy") {
  struct Run {
    Pair w = Pair{1, 2}.requires_grad();
    nn::optim::SGD optimizer{{w}, {.lr = 1}};
    nn::optim::StepLR schedule{optimizer, {.step_size = 1, .gamma = 0.5}};
    TINYGRAD_MODULE(Run, schedule, optimizer, w);
  };
  const Run run;
  const Run copy = nn::clone(run);
  copy.schedule.step();
  copy.w.sum().backward();
  copy.optimizer.step();
  check_values(copy.w, {0.5, 1.5});
  check_values(run.w, {1, 2});
  check_values(run.optimizer.lr(), {1});
}

TEST_CASE("clone refuses a module that only refers to its tensors") {
  struct Borrower {
    Pair& w;
    TINYGRAD_MODULE(Borrower, w);
  };
  Pair w;
  const Pair handle = w;
  check_error([&] { nn::clone(Borrower{w}); }, {"clone", "\"w\"", "reference"});
  handle.assign(1);
  check_values(w, {1, 1});
}

TEST_CASE("a state goes through a file, which may then be replaced") {
  const TemporaryFolder folder;
  const std::string path = folder / "net.safetensors";
  const Net<> saved;
  const Net<> loaded;
  nn::safe_save(nn::get_state_dict(saved), path);
  nn::load_state_dict(loaded, nn::safe_load(path));
  nn::safe_save({{"other", Pair()}}, path);
  check_same(nn::get_state_dict(loaded), nn::get_state_dict(saved));

  loaded.linear.bias.assign(loaded.linear.bias + 1);
  check_same(loaded.linear.bias, saved.linear.bias + 1);
  check_error([&] { nn::load_state_dict(loaded, nn::safe_load(path)); }, {path, "unused: other"});
  check_error([&] { nn::safe_load(path).at("absent"); }, {path, "absent"});
  check_error([&] { std::ignore = nn::safe_load(path).at("other").as<float, 3>(); }, {path, "other", "(2)", "(3)"});
  check_error([&] { nn::safe_load(folder / "nowhere"); }, {folder / "nowhere"});
}

TEST_CASE("files are row-major, whatever the order in memory") {
  const TemporaryFolder folder;
  const Tensor x = arange<12>().reshape(shape<1, 3, 2, 2>);
  save_npy(x.contiguous(channels_last), folder / "x.npy");
  nn::safe_save({{"x", x.contiguous(channels_last)}}, folder / "x.safetensors");
  check_same(load_npy<int, 1, 3, 2, 2>(folder / "x.npy"), x);
  check_same(nn::safe_load(folder / "x.safetensors").at("x"), x);
  check_error([&] { load_npy<int, 12>(folder / "x.npy"); }, {folder / "x.npy", "(1, 3, 2, 2)", "(12)"});
}

TEST_CASE("NumPy's archives and PyTorch's checkpoints load as states") {
  const auto files = std::filesystem::path(__FILE__).parent_path().parent_path() / "io" / "files";
  const Tensor<half, 2, 3> counting{{0, 1, 2}, {3, 4, 5}};
  check_same(load_npz(files / "types.npz").at("float16"), counting);
  check_same(nn::torch_load(files / "types.pt").at("float16"), counting);
}

TEST_CASE("a replay that keeps what it made of the weights notices a change to any one of them") {
  const nn::Sequential<nn::Linear<16, 16, no_bias>, nn::Linear<16, 16, no_bias>> net;
  const Tensor x = randn<8, 16>().realize();
  const auto infer = jit([&] { return net(x); });
  infer();
  for (const AnyTensor& weight : nn::get_parameters(net)) {
    weight.assign(randn<16, 16>() / 4);
    check_same(infer(), net(x), float_rounding);
  }
}

TEST_CASE("tags give a layer's settings their first values, and the layer stays an aggregate") {
  nn::Sequential<nn::BatchNorm<2, nn::eps(1e-3), no_bias, nn::momentum(0.01)>> chain;
  auto& norm = std::get<0>(chain.layers);
  CHECK(norm.eps == 1e-3);
  CHECK(norm.momentum == 0.01);
  CHECK(nn::LayerNorm<2>{{.eps = 1e-12}}.eps == 1e-12);
  CHECK(nn::RMSNorm<2, nn::eps(0.5)>{.eps = 0.25}.eps == 0.25);
  CHECK(nn::RMSNorm<2>{Pair{}, 0.25}.eps == 0.25);
  CHECK(nn::InstanceNorm<2>{.eps = 0.25}.eps == 0.25);
}
