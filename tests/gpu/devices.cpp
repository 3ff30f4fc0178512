// Tensors, modules and jit functions on more than one device.
#include <algorithm>
#include <thread>
#include <tinygrad/backend.hpp>

#include "against_cpu.hpp"
#include "support/computation.hpp"
#include "support/sandbox.hpp"

using namespace tinygrad;
using tests::check_error;
using tests::check_values;
using tests::cpu;
using tests::gpu;

namespace {

using Row = Tensor<float, 3>;

struct Net {
  nn::Linear<3, 4> layer;
  nn::BatchNorm<4> norm;
  TINYGRAD_MODULE(Net, layer, norm);
};

}  // namespace

TEST_CASE("devices are listed, and named in one way") {
  const std::vector<DeviceInfo> found = Device::list();
  CHECK(found.at(0).name == "CPU");
  CHECK(std::count_if(found.begin(), found.end(), [](const DeviceInfo& each) { return each.name == gpu().name(); }) ==
        1);
  CHECK(Device::get("cpu:0") == cpu());
  check_error([] { Device::get(gpu().name() + ":99"); }, {":99", "counted from 0"});
  check_error([] { Device::get("CPU:-1"); }, {"CPU:-1", "CUDA"});
}

TEST_CASE("a backend needs a free name and both its functions, and one without a driver is not listed") {
  const auto no_driver = []() -> std::vector<std::string> { throw Error("no driver"); };
  const auto nothing = [](int /*index*/) { return nullptr; };
  check_error([&] { backend::register_backend({"cuda", no_driver, nothing}); }, {"already", "CUDA"});
  check_error([&] { backend::register_backend({"A:1", no_driver, nothing}); }, {"letters", "A:1"});
  check_error([&] { backend::register_backend({"ABSENT", no_driver, {}}); }, {"ABSENT", "open"});
  const std::size_t before = Device::list().size();
  backend::register_backend({"absent", no_driver, nothing});
  CHECK(Device::list().size() == before);
  check_error([] { Device::get("ABSENT"); }, {"no driver"});
}

TEST_CASE("a tensor is copied between any two devices, whatever its order in memory") {
  const Tensor image = arange<24>().reshape(shape<1, 2, 3, 4>).contiguous(channels_last).realize();
  for (const DeviceInfo& first : Device::list()) {
    if (!first.name.starts_with(gpu().name()) && first.name != "CPU") continue;
    const Tensor there = image.to(Device::get(first.name));
    CHECK(there.device().name() == first.name);
    tests::check_same(there.to(gpu()), image);
    tests::check_same(there.to(cpu()), image);
  }
  CHECK(zeros<0, 2>().realize().to(cpu()).to(gpu()).to_vector().empty());
}

TEST_CASE("operands on two devices are an error, but numbers and default-constructed tensors go anywhere") {
  const tests::DefaultDevice chosen(cpu());
  const Row there = Row{1, 2, 3}.to(gpu());
  check_error([&] { (there + Row{1, 1, 1}).realize(); }, {"one device", "CPU", gpu().name()});
  check_error([&] { (ones<3>() + there).realize(); }, {"one device"});
  const Tensor<float> two = Tensor<float>(2).realize();
  const Row sum = there * two + ones_like(there) + Row();
  CHECK(sum.device() == gpu());
  check_values(sum, {3, 5, 7});
  check_values(Row{1, 2, 3} * two, {2, 4, 6});
}

TEST_CASE("an assignment keeps a tensor on its device, and one realize serves several") {
  const Row here = Row{1, 2, 3}.to(cpu());
  const Row there{4, 5, 6};
  const Row doubled = there * 2;
  there.assign(here * 2);
  here.assign(doubled);
  realize(here, there);
  CHECK(here.device() == cpu());
  CHECK(there.device() == gpu());
  check_values(here, {8, 10, 12});
  check_values(there, {2, 4, 6});
}

TEST_CASE("gradients flow back across devices") {
  const Row x = Row{1, 2, 3}.to(cpu()).requires_grad();
  (x.to(gpu()) * Row{4, 5, 6}).sum().to(cpu()).backward();
  CHECK(x.grad().device() == cpu());
  check_values(x.grad(), {4, 5, 6});
}

TEST_CASE("memory that the user wraps is read afresh") {
  float memory[] = {1, 2, 3};
  const Row wrapped = Row::from_blob(memory);
  const auto doubled = jit([&] { return wrapped * 2; });
  check_values(doubled(), {2, 4, 6});
  memory[0] = 7;
  check_values(doubled(), {14, 4, 6});
}

TEST_CASE("a module moves in the middle of training, and its checkpoint loads on either device") {
  const tests::DefaultDevice chosen(cpu());
  const tests::TemporaryFolder folder;
  const Tensor x = randn<8, 3>().realize();
  const auto trained = [&](const Device& second) {
    manual_seed(3);
    Net net;
    const nn::optim::SGD optimizer(nn::get_parameters(net), {.lr = 0.1, .momentum = 0.9});
    int recordings = 0;
    const auto step = jit([&](const Tensor<float, 8, 3>& batch) {
      ++recordings;
      const Training training;
      optimizer.zero_grad();
      net.norm(net.layer(batch.to(net.layer.weight.device()))).relu().mean().backward();
      optimizer.step();
    });
    for (int i = 0; i < 2; ++i) step(x);
    nn::move_to(std::tie(net, optimizer), second);
    CHECK(net.layer.weight.grad().device() == second);
    for (int i = 0; i < 2; ++i) step(x);
    CHECK(recordings == (second == cpu() ? 1 : 2));
    return net;
  };
  const Net moved = trained(gpu());
  CHECK(moved.norm.running_mean.device() == gpu());
  tests::check_same(nn::get_state_dict(moved), nn::get_state_dict(trained(cpu())), {1e-4, 1e-5});

  nn::safe_save(nn::get_state_dict(moved), folder / "net.safetensors");
  for (const Device& device : {cpu(), gpu()}) {
    const Net loaded;
    nn::move_to(loaded, device);
    nn::load_state_dict(loaded, nn::safe_load(folder / "net.safetensors"));
    CHECK(loaded.layer.weight.device() == device);
    tests::check_same(nn::get_state_dict(loaded), nn::get_state_dict(moved));
  }
}

TEST_CASE("a jit function records once for each device, and runs on one") {
  const auto twice = jit([](const Row& x) { return x * 2; });
  for (const Device& device : {gpu(), cpu(), gpu()}) {
    const Row result = twice(Row{1, 2, 3}.to(device));
    CHECK(result.device() == device);
    check_values(result, {2, 4, 6});
  }
  check_error([] { jit([](const Row& x) { return (x * 2).to(cpu()); })(Row{1, 2, 3}); }, {"jit", "one device"});
}

TEST_CASE("replays that nothing waits for keep their own arguments and results") {
  const Tensor weight = eye<16>().realize();
  const auto step = jit([&](const Tensor<float, 16, 16>& x, const Tensor<float>& shift) {
    return (x + shift).matmul(weight).sum(axis<0>).max() + x.matmul(weight).sum(axis<1>).min();
  });
  const auto replay = [&] {
    std::vector<Tensor<float>> results;
    results.reserve(40);
    for (int i = 0; i < 40; ++i)
      results.push_back(step(Tensor<float, 16, 16>::from(std::vector(256, static_cast<float>(i))), 1.0F));
    for (int i = 0; i < 40; ++i) CHECK(results[static_cast<std::size_t>(i)].item() == static_cast<float>(32 * i + 16));
  };
  std::thread other(replay);
  replay();
  other.join();
}

TEST_CASE("a step's temporaries may be more than the largest buffer") {
  detail::Settings settings = detail::engine().settings;
  settings.target = tests::gpu_target();
  settings.target->largest_buffer = 10000;
  const tests::Tuning tuning(settings);
  const Tensor x = arange<1500>().realize();
  const auto stored = [&](int factor) { return Tensor((x * factor).contiguous().cumsum()); };
  const Tensor total = stored(1) + stored(2).flip(axis<0>).flip(axis<0>) + stored(3);

  const detail::Program program =
      detail::CompilerInput({detail::var_of(total).value}).program({.target = *settings.target});
  CHECK(program.arena_bytes <= 10000);
  CHECK(program.new_buffer_bytes.size() > 1);
  CHECK(total.to_vector().back() == 6 * 1500 * 1499 / 2);
}

TEST_CASE("the host reads doubles from any device") {
  const Tensor x = Tensor<float, 2>{0.5, 3}.to(tests::gpu());
  CHECK(AnyTensor(x + 1).to_vector<double>() == std::vector{1.5, 4.0});
}

TEST_CASE("threads of a group that has not returned at once may still go different ways") {
  tests::check_against_cpu([] {
    using namespace detail;
    const Var rows = tests::cut_short(tests::whole_numbers({5, 16, 300}), 0, known_length(3, 5));
    const Var order = ops::cast(tests::whole_numbers({16}), DType::i64);
    const Var taken = ops::take(tests::cut_short(rows, 2, known_length(40, 300)), 1, order);
    return tests::Vars{ops::cumsum(ops::cast(taken, tests::gpu_target().has_double ? DType::f64 : DType::f32), 2)};
  });
}

TEST_CASE("after an error the device goes on working") {
  check_error([] { ones<1LL << 20, 1LL << 20>().realize(); }, {gpu().name(), "out of memory", "4398046511104"});
  const auto in_double = [] { return (Tensor<double, 2>{1, 2} + 0x1p-40).realize(); };
  if (tests::gpu_target().has_double) {
    check_values(in_double(), {1 + 0x1p-40, 2 + 0x1p-40});
  } else {
    check_error(in_double, {gpu().name(), "float64"});
  }
  check_values(Row{1, 2, 3} * 2, {2, 4, 6});
}
