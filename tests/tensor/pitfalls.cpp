// Faults that libraries with lazy graphs, fusion and replay are prone to. Each is checked with and without `jit`.
#include <doctest/doctest.h>
#include <pthread.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numbers>
#include <numeric>
#include <set>
#include <string>
#include <tinygrad.hpp>
#include <utility>
#include <vector>

#include "support/sandbox.hpp"
#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

constexpr int calls = 4;

using Pair = Tensor<float, 2>;
using Triple = Tensor<float, 3>;

template <class Compute>
void check_result(const Compute& compute, const Values& wanted, Tolerance tolerance = {}, Place place = Place()) {
  check_values(compute(), wanted, tolerance, place);
  INFO("with jit");
  const auto replay = jit(std::function<TensorOf<decltype(compute())>()>(compute));
  for (int call = 0; call < calls; ++call) check_values(replay(), wanted, tolerance, place);
}

void run_on_stack_of(std::size_t bytes, std::function<void()> action) {
  const auto run = [](void* given) -> void* {
    CHECK_NOTHROW((*static_cast<std::function<void()>*>(given))());
    return nullptr;
  };
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, bytes);
  pthread_t thread{};
  REQUIRE(::pthread_create(&thread, &attributes, run, &action) == 0);
  ::pthread_join(thread, nullptr);
  ::pthread_attr_destroy(&attributes);
}

template <class Input, class Loss>
void check_gradient_at(const Input& x, const Loss& loss, const Values& wanted, Tolerance tolerance = {},
                       Place place = Place()) {
  x.requires_grad();
  const auto compute = [&] {
    x.zero_grad();
    loss(x).backward();
    return x.grad();
  };
  check_result(compute, wanted, tolerance, place);
}

Values counting(std::size_t count, double first) {
  Values values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

template <std::int64_t Count>
void check_assigning_the_flip() {
  with_and_without_jit([](Mode mode) {
    Values wanted = counting(Count, 1);
    const auto x = Tensor<float, Count>::from(wanted);
    const auto step = mode([&] { x.assign(x.flip(axis<0>)); });
    for (int call = 0; call < calls; ++call) {
      step();
      std::reverse(wanted.begin(), wanted.end());
      check_values(x, wanted);
    }
  });
}

}  // namespace

TEST_CASE("an expression outlives the function that wrote it") {
  const auto expression = [] {
    const Tensor<float, 2, 2> b{{2, 1}, {1, 2}};
    const Tensor identity = eye<2>();
    return 2 * (b - identity) + 3 * identity;
  };
  check_result(expression, {5, 2, 2, 5});
}

TEST_CASE("padding does not move across a function") {
  const Pair x{0, 1};
  const Pair divisors{2, 4};
  check_result([&] { return x.exp().pad(padding<1, 1>); }, {0, 1, std::numbers::e, 0}, {.relative = 1e-6});
  check_result([&] { return x.pad(padding<1, 1>).exp(); }, {1, 1, std::numbers::e, 1}, {.relative = 1e-6});
  check_result([&] { return (1 / divisors).pad(padding<1, 1>); }, {0, 0.5, 0.25, 0});
}

TEST_CASE("identities of integers are not applied to floats") {
  const Triple x{inf, not_a_number, 1};
  check_result([&] { return x * 0; }, {not_a_number, not_a_number, 0});
  check_result([&] { return x * zeros<3>(); }, {not_a_number, not_a_number, 0});
  check_result([&] { return x.sub(x); }, {not_a_number, not_a_number, 0});
  check_result([&] { return x.div(x); }, {not_a_number, not_a_number, 1});
  check_result([&] { return x.eq(x); }, {1, 0, 1});
}

TEST_CASE("a tensor can be assigned a rearrangement of itself") {
  check_assigning_the_flip<4>();
  check_assigning_the_flip<1 << 20>();
}

TEST_CASE("a read sees the value of its point in the program") {
  with_and_without_jit([](Mode mode) {
    Triple source{0, 1, 2};
    const Triple destination;
    const auto step = mode([&] {
      destination.assign(source.slice(all));
      source += 1;
    });
    for (int call = 0; call < calls; ++call) {
      step();
      check_values(source, counting(3, call + 1));
      check_values(destination, counting(3, call));
    }
  });
}

TEST_CASE("a replay leaves earlier results alone") {
  const auto next = jit([](const Tensor<float>& x) { return x + 1; });
  std::vector<Tensor<float>> results(calls);
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = next(i);
  for (std::size_t i = 0; i < results.size(); ++i) check_values(results[i], {static_cast<double>(i + 1)});
}

TEST_CASE("a number read from a tensor never goes stale") {
  const auto square = [](const Tensor<float>& x) { return x * x.sum().item(); };
  const auto replay = jit(square);
  for (int x = 1; x <= calls; ++x) {
    check_values(square(x), {1.0 * x * x});
    check_error([&] { replay(x); }, {"jit", "read on the host"});
  }
}

TEST_CASE("Adam's step count and rate are not frozen") {
  with_and_without_jit([](Mode mode) {
    const Tensor w = Tensor<float>(1).requires_grad();
    const nn::optim::Adam optimizer({w}, {.lr = 0.1});
    const auto step = mode([&] {
      optimizer.zero_grad();
      w.backward();
      optimizer.step();
    });
    for (const double wanted : {0.9, 0.8, 0.7}) {
      step();
      check_values(w, {wanted}, {.absolute = 1e-6});
    }
    optimizer.set_lr(0.01);
    step();
    check_values(w, {0.69}, {.absolute = 1e-6});
  });
}

TEST_CASE("each call draws anew, whatever was left unevaluated") {
  with_and_without_jit([](Mode mode) {
    const Tensor unevaluated = rand<100>();
    const Tensor<float, 100> drawn;
    const auto step = mode([&] { drawn.assign(rand<100>()); });
    std::set<Values> draws;
    for (int call = 0; call < 5; ++call) {
      step();
      draws.insert(values_of(drawn));
    }
    draws.insert(values_of(unevaluated));
    CHECK(draws.size() == 6);
  });
}

TEST_CASE("a random value is drawn once") {
  const auto drawn = randn<3, 3>() * 1;
  CHECK(drawn.to_vector() == drawn.to_vector());
  const auto less_itself = [] {
    const auto r = randn<3, 3>() * 1;
    return r.sub(r);
  };
  check_result(less_itself, Values(9, 0));
}

TEST_CASE("an index may pass 2^31 while every buffer is small") {
  constexpr std::int64_t side = 65536;
  const auto column = Tensor<float, side, 1>::from(counting(side, 0));
  const Tensor<std::int64_t> last = side * side - 1;
  check_result([&] { return column.expand(shape<side, side>).flatten().slice(at<-1>); }, {side - 1});
  check_result([&] { return column.expand(shape<side, side>).flatten()[last]; }, {side - 1});
}

TEST_CASE("a maximum propagates NaN") {
  const Pair first{not_a_number, 5};
  const Pair last{2, not_a_number};
  check_result([&] { return first.max(); }, {not_a_number});
  check_result([&] { return last.max(); }, {not_a_number});
  check_result([&] { return last.maximum(first); }, {not_a_number, not_a_number});
}

TEST_CASE("the gradient of a sigmoid is finite in its tails") {
  check_gradient_at(Triple{-90, 0, 90}, [](const Triple& x) { return x.sigmoid().sum(); }, {0, 0.25, 0},
                    {.absolute = 1e-30});
}

TEST_CASE("where selects, and does not multiply by a mask") {
  const Pair probabilities{0, 1};
  const auto naive = [](const Pair& p) { return (p > 0).where(p * p.log(), 0).sum(); };
  const auto guarded = [](const Pair& p) { return (p > 0).where(p * (p > 0).where(p, 1).log(), 0).sum(); };
  check_result([&] { return naive(probabilities); }, {0});
  check_gradient_at(probabilities, naive, {not_a_number, 1});
  check_gradient_at(probabilities, guarded, {0, 1});
}

TEST_CASE("equal maxima share the gradient") {
  check_gradient_at(Triple{2, 2, 1}, [](const Triple& x) { return x.max(); }, {0.5, 0.5, 0});
}

TEST_CASE("sums neither overflow a narrow type nor drift") {
  const auto thousands = Tensor<half, 100>::from(Values(100, 1000));
  const auto tenths = Tensor<float, 1'000'000>::from(Values(1'000'000, 0.1));
  check_result([&] { return thousands.mean(); }, {1000});
  check_result([&] { return tenths.sum(); }, {100'000}, {.absolute = 10});
  check_result([&] { return tenths.cumsum().slice(at<-1>); }, {100'000}, {.absolute = 10});
}

TEST_CASE("tensors without elements reduce") {
  const auto nothing = Tensor<float, 0, 2>::from(Values{});
  static_assert(std::is_same_v<TensorOf<decltype(nothing.mean(axis<1>))>, Tensor<float, 0>>);
  check_result([&] { return nothing.mean(axis<1>); }, {});
  check_result([&] { return nothing.mean(axis<0>); }, {not_a_number, not_a_number});
  check_result([&] { return nothing.sum(axis<0>); }, {0, 0});
}

TEST_CASE("integer division rounds down") {
  const Tensor<int, 3> dividends{1, -7, 7};
  const Tensor<int, 3> divisors{-2, 2, -2};
  check_result([&] { return dividends.floor_div(divisors); }, {-1, -4, -4});
  check_result([&] { return dividends % divisors; }, {-1, 1, -1});
}

TEST_CASE("a constant keeps all its bits") {
  const Tensor<float, 1> one{1};
  check_result([&] { return (one * (1.0F / 3)).bitcast(dtype<int>); }, {0x3eaaaaab});
}

TEST_CASE("one result may read forty tensors") {
  constexpr std::size_t count = 40;
  std::array<Tensor<float, 1>, count> terms;
  for (std::size_t i = 0; i < count; ++i) terms[i] = {static_cast<float>(i + 1)};
  check_result([&] { return std::accumulate(terms.begin(), terms.end(), Tensor<float, 1>()); }, {820});
  check_result([&] { return std::apply([](const auto&... each) { return stack(axis<0>, each...); }, terms); },
               counting(count, 1));
}

TEST_CASE("a deep graph is destroyed, evaluated and differentiated without recursion") {
  constexpr int depth = 70'000;
  const auto deep = [](Tensor<float, 1> x) {
    for (int i = 0; i < depth; ++i) x = x + 1;
    return x;
  };
  // That is less than 16 bytes for each level, and no call takes so few.
  run_on_stack_of(std::size_t{1} << 20, [&] {
    const Tensor<float, 1> start{0};
    check_result([&] { return deep(start); }, {depth});

    start.requires_grad();
    deep(start);
    deep(start).backward();
    check_values(start.grad(), {1});
  });
}

TEST_CASE("files that are misaligned, cut short or column-major") {
  const TemporaryFolder folder;
  const auto write_safetensors = [&](const std::string& name, const std::string& header, const std::string& data) {
    write_file(folder / name, static_cast<char>(header.size()) + std::string(7, '\0') + header + data);
    return folder / name;
  };
  const auto bytes_of = [](const std::vector<float>& values) {
    return std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  };

  const std::string odd = R"({"w":{"dtype":"F32","shape":[3],"data_offsets":[0,12]}})";
  REQUIRE(odd.size() % 2 == 1);
  const Triple w = nn::safe_load(write_safetensors("odd", odd, bytes_of({1, 2, 3}))).at("w").as<float, 3>();
  check_result([&] { return w * 2; }, {2, 4, 6});

  const std::string vast = R"({"vast":{"dtype":"F32","shape":[1000,1000],"data_offsets":[0,4]}})";
  check_error([&] { nn::safe_load(write_safetensors("short", vast, bytes_of({1}))); }, {folder / "short", "vast"});

  const std::string fortran = "{'descr': '<f4', 'fortran_order': True, 'shape': (2, 3), }\n";
  write_file(folder / "fortran.npy", std::string("\x93NUMPY\1\0", 8) + static_cast<char>(fortran.size()) + '\0' +
                                         fortran + bytes_of({0, 3, 1, 4, 2, 5}));
  const Tensor matrix = load_npy<float, 2, 3>(folder / "fortran.npy");
  check_result([&] { return matrix + 1; }, counting(6, 1));
}
