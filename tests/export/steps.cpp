// A stream of calls to an export goes on as the library's would.
#include <doctest/doctest.h>

#include <string>
#include <tuple>

#include "compiled.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

struct Net {
  nn::Conv2d<1, 8, 3, no_bias> conv;
  nn::BatchNorm<8> norm;
  nn::Linear<288, 10> head;
  nn::Linear<3, 3> spare;
  TINYGRAD_MODULE(Net, conv, norm, head, spare);

  auto operator()(const Expr auto& x) const { return head(norm(conv(x)).relu().dropout(0.2).flatten(axis<1>)); }
};

using Images = Tensor<float, 4, 1, 8, 8>;
using Labels = Tensor<int, 4>;
constexpr Tolerance rounding{.relative = 1e-4, .absolute = 1e-5};

}  // namespace

TEST_CASE("training goes on with the same weights, moments, statistics, rate and random numbers") {
  const TemporaryFolder folder;
  const Images images = randn<4, 1, 8, 8>().realize();
  const Labels labels{1, 5, 9, 0};
  const Net net;
  const nn::optim::Adam adam(nn::get_parameters(net), {.lr = 1e-2});
  const nn::optim::CosineAnnealingLR schedule(adam, {.steps = 6});
  const auto step = jit([&](const Images& x, const Labels& y) {
    const Training training;
    adam.zero_grad();
    Tensor loss = net(x).cross_entropy(y);
    loss.backward();
    adam.step();
    schedule.step();
    return loss;
  });
  step(images, labels);

  nn::StateDict state = nn::get_state_dict(net);
  state.merge(nn::get_state_dict(adam, "adam"));
  state.merge(nn::get_state_dict(nn::random_state(), "random"));
  const nn::StateDict before = nn::clone(state);
  std::vector<Compiled> exports;
  for (const auto& [target, compiler] :
       {std::pair{"native", "gcc -O2 -march=native -fopenmp"}, {"avx512", "clang -O1"}, {"portable", "clang -O2"}}) {
    const ExportReport report =
        export_c(step, {.path = folder / "model", .names = state, .target = target}, images, labels);
    CHECK(report.unused ==
          std::vector<std::string>{"adam.m.5", "adam.m.6", "adam.v.5", "adam.v.6", "spare.bias", "spare.weight"});
    CHECK(report.functions < report.calls);
    CHECK(report.bytes_planned < report.bytes_unplanned);
    CHECK(report.state_bytes < 3.2 * sizeof(float) * 2978);  // The gradients are not in it.
    REQUIRE(exports.emplace_back(folder, report, compiler).load(folder / "model.safetensors") == 0);
  }
  check_same(state, before);
  check_mentions(read_file(folder / "model.c"),
                 {" head_weight ", " adam_m_head_weight ", " adam_v_conv_weight ", " grad_norm_bias ",
                  " norm_running_var ", "contraction_4x10_over_288("});

  for (int call = 0; call < 4; ++call) {
    const Tensor loss = step(images, labels);
    for (Compiled& each : exports) each.check_run({images, labels}, {loss}, rounding);
  }
  for (Compiled& each : exports) {
    REQUIRE(each.save(folder / "saved.safetensors") == 0);
    const nn::StateDict saved = nn::safe_load(folder / "saved.safetensors");
    CHECK(saved.size() == nn::safe_load(folder / "model.safetensors").size());
    for (const auto& [name, tensor] : state) {
      if (name.find("spare") == std::string::npos && !name.ends_with(".5") && !name.ends_with(".6"))
        check_same(saved.at(name), tensor, rounding);
    }
  }
}

TEST_CASE("assignments take effect at once, and results may repeat arguments, state and each other") {
  const TemporaryFolder folder;
  using Square = Tensor<float, 3, 3>;
  const Square a = arange<9>().reshape(shape<3, 3>).cast(dtype<float>);
  const Square b = ones<3, 3>();
  const Square turned = randn<3, 3>();
  const Square last;
  const Tensor image = randn<1, 8, 2, 2>().contiguous(channels_last).realize();
  const Tensor<float, 6, 3> cache;
  const Tensor<int> position = 0;
  const Tensor<float, 0, 3> nothing;
  const auto doubled = b * 2;
  const auto step = jit([&](const Square& x, const Square& /*ignored*/) {
    const Square old = a.clone();
    a.assign(b);
    b.assign(old);
    turned.assign(turned.transpose() + x);
    last.assign(x);
    image.assign((image + 1).contiguous(channels_last));
    cache.assign(cache.with_slice(axis<0>, position, x.slice(range<0, 1>)));
    position.assign(position + 1);
    const Square sum = x + doubled + Square{{1, 2, 3}, {4, 5, 6}, {7, 8, 9}};
    return std::tuple{x, old, a, sum, sum, turned, Square(sum.transpose()), image, cache, Tensor(nothing + 1)};
  });
  const Square x = randn<3, 3>().realize();
  for (const Weights weights : {Weights::file, Weights::embedded}) {
    Compiled compiled(folder,
                      export_c(step, {.path = folder / "model", .names = {{"last", last}}, .weights = weights}, x, x));
    REQUIRE((weights == Weights::file ? compiled.load(folder / "model.safetensors") : compiled.load(nullptr)) == 0);
    for (int call = 0; call < 3; ++call) compiled.check_run({x, a}, listed(step(x, a)));
    if (weights == Weights::embedded) continue;
    REQUIRE(compiled.save(folder / "saved.safetensors") == 0);
    check_same(nn::safe_load(folder / "saved.safetensors").at("last"), x);
  }
}

TEST_CASE("a gradient is in the state only if a later call reads it") {
  const TemporaryFolder folder;
  using Vector = Tensor<float, 256>;
  const Vector w = randn<256>().requires_grad();
  const Vector x = randn<256>().realize();
  const nn::optim::SGD sgd({w}, {.lr = 0.1});
  const auto check_step = [&](int vectors, const std::function<Vector(Vector)>& step, const Vector& example) {
    const ExportReport report = export_c(step, folder / "model", example);
    CHECK(report.state_bytes / 1024 == vectors);
    Compiled compiled(folder, report);
    REQUIRE(compiled.load(folder / "model.safetensors") == 0);
    for (int call = 0; call < 3; ++call) {
      const Vector fresh = nn::clone(example);
      compiled.check_run({fresh}, {step(fresh)}, float_rounding);
    }
  };
  const auto clears_last = [&](const Vector& input) {
    (w * w * input).sum().backward();
    sgd.step();
    sgd.zero_grad();
    return w.clone();
  };
  const auto accumulates = [&](const Vector& input) {
    (w * input).sum().backward();
    return w.grad().clone();
  };
  const auto of_argument = [&](const Vector& input) {
    (input * input).sum().backward();
    return input.grad();
  };
  check_step(1, clears_last, x);
  check_step(
      2, [&](const Vector& input) { return Vector(accumulates(input) + w); }, x);
  check_step(2, clears_last, x);  // Its first call meets what has accumulated.
  check_step(0, of_argument, x.clone().requires_grad());
}

TEST_CASE("every element type and kind of kernel builds cleanly for each target") {
  const TemporaryFolder folder;
  const Tensor scale = Tensor<half, 3>{half(0.5F), half(-2.0F), half(3.0F)};
  const Tensor<float, 3> special{inf, -0.0F, not_a_number};
  const Tensor<std::int64_t, 3> wide{std::numeric_limits<std::int64_t>::min(), -1, 7};
  const Tensor<bool, 3> keep{true, false, true};
  const auto step = [&](const Tensor<float, 37, 3>& x, const Tensor<bool, 37, 3>& mask,
                        const Tensor<std::int8_t, 37>& small, const Tensor<double>& factor) {
    const Tensor size = x.abs() + 1;
    const Tensor rows = small % 37;
    const Tensor precise = x.cast(dtype<double>) * factor;
    return std::tuple{Tensor(x.exp() + size.log() + size.sqrt() + x.tanh() + x.erf() + x.sin() + size.pow(x) +
                             x.floor() + x.round() + x % 0.7),
                      Tensor(precise.abs().sqrt() + precise.exp()),
                      Tensor(x.cast(dtype<half>) * scale),
                      Tensor(x.cast(dtype<bfloat16>)),
                      Tensor(mask.where(x, special)),
                      Tensor(((x > 0) ^ mask) & keep),
                      Tensor((x * 100).cast(dtype<std::uint8_t>) << 1),
                      Tensor(small.unsqueeze(axis<1>).floor_div(wide) + wide),
                      Tensor(x.argsort(axis<0>)),
                      Tensor(x.cumsum(axis<0>) + x[rows].softmax()),
                      Tensor(x.scatter_add(axis<0>, rows.unsqueeze(axis<1>).expand(shape<37, 3>), x)),
                      Tensor(mask.all(axis<1>))};
  };
  const Tensor x = randn<37, 3>().realize();
  const Tensor mask = (rand<37, 3>() > 0.3).realize();
  const Tensor small = randint<37>(-128, 128).cast(dtype<std::int8_t>).realize();
  const Tensor<double> factor = 0.3;
#ifdef __x86_64__  // This machine may not run them, but its compilers must know the builtins.
  export_c(step, {.path = folder / "wide", .target = "avx512", .weights = Weights::none}, x, mask, small, factor);
  for (const char* compiler : {"gcc", "clang"})
    output_of(compiler + strict + "-march=x86-64-v4 -fsyntax-only " + (folder / "wide.c"));
#endif
  for (const auto& [target, compiler] :
       {std::pair{"native", "gcc -O2 -march=native"}, {"sse2", "clang -O2"}, {"portable", "gcc -Os"}}) {
    const std::string name = target;
    INFO(name);
    Compiled compiled(folder,
                      export_c(step, {.path = folder / "model", .target = target, .weights = Weights::embedded}, x,
                               mask, small, factor),
                      compiler);
    REQUIRE(compiled.load(nullptr) == 0);
    compiled.check_run({x, mask, small, factor}, listed(step(x, mask, small, factor)), rounding);
  }
  const std::string portable = read_file(folder / "model.c");
  for (const char* extension : {"__attribute__", "__builtin", "stdio", "unroll"})
    CHECK(portable.find(extension) == std::string::npos);
}

TEST_CASE("prepared weights are made by each load") {
  const TemporaryFolder folder;
  const nn::Sequential<nn::Conv2d<16, 32, 3>, nn::BatchNorm<32>, nn::ReLU, nn::Conv2d<32, 32, 1>> net;
  const Tensor x = randn<2, 16, 18, 18>().realize();
  ExportOptions options{.path = folder / "model", .names = nn::get_state_dict(net)};
  const ExportReport plain = export_c(net, options, x);
  options.prepare = true;
  const ExportReport prepared = export_c(net, options, x);
  CHECK(prepared.state_bytes > plain.state_bytes);
  Compiled compiled(folder, prepared);
  for (int round = 0; round < 2; ++round) {
    nn::load_state_dict(net, nn::get_state_dict(std::remove_const_t<decltype(net)>()));
    nn::safe_save(nn::get_state_dict(net), folder / "other.safetensors");
    REQUIRE(compiled.load(folder / "other.safetensors") == 0);
    compiled.check_run({x}, {net(x)}, rounding);
  }
}

TEST_CASE("without weights nothing is computed") {
  const TemporaryFolder folder;
  reset_counters();
  const Counters before = counters();
  const nn::Linear<100'000, 100'000> layer;
  const nn::optim::Adam adam(nn::get_parameters(layer), {});
  const auto step = [&](const Tensor<float, 8, 100'000>& x) {
    adam.zero_grad();
    layer(x).sum().backward();
    adam.step();
  };
  const ExportReport report =
      export_c(step, {.path = folder / "new/folder/huge.c", .weights = Weights::none}, zeros<8, 100'000>());
  CHECK(report.state_bytes > 120'000'000'000);
  CHECK(counters().kernels == 0);
  CHECK(counters().compiles == 0);
  CHECK(counters().memory_peak - before.memory_used < 1024);
  CHECK(output_of("cd " + (folder / "new/folder") + " && gcc -fsyntax-only" + strict + "huge.c && ls") ==
        "huge.c\nhuge.h\n");
}

TEST_CASE("a step that C cannot repeat is refused, and nothing is written") {
  const TemporaryFolder folder;
  using Vector = Tensor<float, 3>;
  const Vector w = ones<3>().requires_grad();
  const Vector frozen = ones<3>();
  const Vector gradient = w.grad();
  const nn::optim::SGD sgd({w}, {});
  const auto refuses = [&](const std::function<void(Vector)>& step, const ExportOptions& options,
                           const std::string& cause) {
    check_error([&] { export_c(step, options, frozen); }, {cause});
  };
  const ExportOptions usual{.path = folder / "model", .names = {{"w", w}, {"frozen", frozen}}};
  const auto harmless = [&](const Vector& x) { frozen.assign(frozen + x); };
  refuses([](const Vector& x) { x.assign(x + 1); }, usual, "assigns to its argument 0");
  refuses([&](const Vector&) { frozen.requires_grad(); }, usual, "whether frozen requires a gradient");
  refuses([&](const Vector& x) { sgd.step(), (w * x).sum().backward(); }, usual, "whether w has a gradient");
  refuses([&](const Vector& x) { (w * x * gradient).sum().backward(); }, usual, "captures a handle");
  refuses([](const Vector& x) { (void)x.to_vector(); }, usual, "cannot be read on the host");
  refuses([&](const Vector& x) { export_c(harmless, usual, x); }, usual, "while jit records");
  refuses(harmless, {.path = usual.path, .names = {{"w", w}, {"w", frozen}}}, "two tensors are named \"w\"");
  refuses(harmless, {.path = usual.path, .names = {{"\xff", frozen}}}, "must be UTF-8");
  refuses(harmless, {.path = usual.path, .target = "z80"},
          "native, sse2, avx2, avx2-vnni, avx512, avx512-vnni, avx512-bf16, neon, neon-dotprod, neon-bf16, wasm, "
          "portable");
  refuses(harmless, {.path = usual.path, .threads = -1}, "threads");
  refuses(harmless, {.path = folder / ""}, "ends in a name");
  refuses(harmless, {.path = folder / "a\"b"}, "ends in a name");
  refuses(harmless, {.path = folder / "features"}, "features.h would hide");
  CHECK(folder.files().empty());
  check_values(frozen, {1, 1, 1});
}

TEST_CASE("factorisations and transforms export, with their gradients") {
  const TemporaryFolder folder;
  const auto step = jit([](const Tensor<float, 6, 3, 3>& given, const Tensor<float, 2, 17>& signal) {
    const Tensor a = given.detach().requires_grad();
    const auto [u, s, vh] = a.svd();
    const Tensor loss = s.sum() + std::get<1>(a.qr()).sum() + std::get<0>(a.eigh()).max() + a.cholesky().det().sum();
    return std::tuple{Tensor(std::get<0>(gradient(loss, a)).detach()), Tensor(signal.rfft())};
  });
  const Tensor a = (rand<6, 3, 3>() + 2 * eye<3>() * arange<3>(1)).realize();
  const Tensor signal = randn<2, 17>().realize();
  for (const char* target : {"native", "portable"}) {
    Compiled compiled(folder, export_c(step, {.path = folder / "model", .target = target}, a, signal),
                      "clang -O1 -march=native");
    REQUIRE(compiled.load(folder / "model.safetensors") == 0);
    compiled.check_run({a, signal}, listed(step(a, signal)), {.relative = 1e-5, .absolute = 1e-5});
  }
}
