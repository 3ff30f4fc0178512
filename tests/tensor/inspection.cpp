// Looking inside: settings in a scope, reports, traces, drawings, summaries and checks.
#include <doctest/doctest.h>
#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <functional>
#include <regex>
#include <string>
#include <thread>

#include "support/sandbox.hpp"
#include "support/tensors.hpp"
#include "tinygrad/io/json.hpp"
#include "tinygrad/runtime/building/compile_each.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

using Vector = Tensor<float, 3>;

void with_stderr_as(int descriptor, const std::function<void()>& action) {
  const int saved = ::dup(STDERR_FILENO);
  ::dup2(descriptor, STDERR_FILENO);
  action();
  ::dup2(saved, STDERR_FILENO);
  ::close(saved);
  ::close(descriptor);
}

std::string stderr_of(const std::function<void()>& action) {
  const TemporaryFolder folder;
  with_stderr_as(::open((folder / "log").c_str(), O_WRONLY | O_CREAT, 0600), action);
  return read_file(folder / "log");
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace

TEST_CASE("each debug level adds to the one before, for one scope of one thread") {
  const Tensor x = ones<37>().realize();
  const auto report = [&](int level, const std::function<void()>& work) {
    return stderr_of([&] {
      const ScopedSettings outer({.debug = level});
      const ScopedSettings inner({.winograd = false});
      work();
    });
  };
  const std::string first = report(1, [&] { x.sin().realize(); });
  check_mentions(first, {"tinygrad: " + x.device().name() + ": "});
  CHECK(occurrences(first, "GB/s") == 0);
  CHECK(occurrences(report(2, [&] { x.sin().realize(); }), "GB/s  map_37\n") == 1);
  const std::string third = report(3, [&] { x.cos().realize(); });
  check_mentions(third, {"GFLOP/s", "map_37: "});
  CHECK(occurrences(third, "typedef") == 0);
  check_mentions(report(4, [&] { x.tan().realize(); }), {"map_37: ", "typedef"});
  CHECK(report(4, [&] { std::thread([&] { x.sinh().realize(); }).join(); }).empty());
  CHECK(stderr_of([&] { x.cosh().realize(); }).empty());
  check_error([] { const ScopedSettings scope({.debug = 5}); }, {"debug", "from 0 to 4"});
}

TEST_CASE("a bad value in the environment is an error that gives the good ones") {
  for (const auto& [name, good] :
       {std::pair{"TINYGRAD_DEBUG", "0 to 4"}, {"TINYGRAD_CHECK", "0 to 1"}, {"TINYGRAD_THREADS", "0 to 1024"}}) {
    for (const char* value : {"yes", "-1", "2000", "1 "}) {
      const ScopedVariable variable(name, value);
      check_error([] { detail::settings_from_environment(); }, {name, good, value});
    }
  }
  check_error([] { Device::get("TPU"); }, {"CPU, CL, CUDA, METAL"});
}

TEST_CASE("a long compile shows progress on a terminal, and nowhere else") {
  const auto work = [](std::chrono::milliseconds patience) {
    detail::ProgressLine line("compiling kernels", 3, patience);
    for (int i = 0; i < 3; ++i) line.advance();
  };
  const ScopedVariable kind("TERM", "xterm");
  CHECK(stderr_of([&] { work({}); }).empty());
  const int terminal = ::posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((terminal >= 0 && ::grantpt(terminal) == 0 && ::unlockpt(terminal) == 0));
  with_stderr_as(::open(::ptsname(terminal), O_WRONLY | O_NOCTTY), [&] {
    work(std::chrono::hours(1));
    work({});
  });
  std::string shown;
  for (char c = 0; ::read(terminal, &c, 1) == 1;) shown += c;
  ::close(terminal);
  CHECK(shown == "\rtinygrad: compiling kernels 1/3\x1b[K\rtinygrad: compiling kernels 2/3\x1b[K\r\x1b[K");
}

TEST_CASE("a profile names each kernel apart, and the operations that it came from") {
  const Tensor x = ones<43>().realize();
  const Tensor weights = ones<43, 47>().realize().requires_grad();
  const nn::optim::SGD optimizer(nn::get_parameters(weights), {.lr = 0.1});
  const Profile profile;
  x.exp().realize();
  x.sin().realize();
  const Tensor y = ones<53, 43>().realize().matmul(weights).relu().realize();
  y.square().sum().backward();
  optimizer.step();
  const std::string table = std::regex_replace(profile.table(), std::regex(" +"), " ");
  check_mentions(table, {"kernel from\n", "map_43 exp\n", "map_43#2 sin\n", "53x47_over_43 matmul + relu\n",
                         "matmul gradient", "SGD"});
}

TEST_CASE("a product counts the same arithmetic in any float type") {
  const auto flops_with = [](const auto& weights) {
    const Tensor x = ones<64, 128>().realize();
    reset_counters();
    x.cast(dtype<bfloat16>).matmul(weights).realize();
    return static_cast<double>(counters().flops);
  };
  const double products = 2 * 64 * 128 * 256;
  CHECK(flops_with(ones<128, 256>().realize()) == doctest::Approx(products).epsilon(0.02));
  CHECK(flops_with(ones<128, 256>(dtype<bfloat16>).realize()) == doctest::Approx(products).epsilon(0.02));
}

TEST_CASE("a trace is JSON with an event for each run of a kernel") {
  const TemporaryFolder folder;
  const Tensor x = ones<41>().realize();
  const Profile profile;
  for (int run = 0; run < 3; ++run) x.exp().realize();
  std::thread([&] { x.exp().realize(); }).join();
  profile.save_trace(folder / "trace.json");
  const std::string trace = read_file(folder / "trace.json");
  detail::io::Scanner scanner(trace, "the trace");
  detail::io::json::skip_value(scanner, 0);
  scanner.expect_end();
  CHECK(occurrences(trace, R"("name":"map_41")") == 4);
  CHECK(occurrences(trace, "schedule and compile") == 1);
  CHECK(occurrences(trace, "thread_name") == 2);
  check_error([&] { profile.save_trace(folder / "absent/trace.json"); }, {"absent/trace.json"});
}

TEST_CASE("a drawing has a box for each kernel, and runs nothing" * doctest::skip(!runs_on_cpu())) {
  const nn::Linear<3, 5> layer;
  const Tensor<float, 4, 8> history;
  const auto step = jit([&](const Tensor<float, 4, 3>& x) {
    Tensor y = layer(x).relu().softmax();
    history.assign(cat(axis<1>, x, y));
    return y;
  });
  reset_counters();
  const std::string text = to_graphviz(step, {nn::get_state_dict(layer), {{"history", history}}}, ones<4, 3>());
  CHECK(counters().kernels + counters().compiles == 0);
  check_mentions(text, {"contraction_4x5_over_3", "reduce max", "\"max(_, 0)", "\"weight\\nfloat32(5, 3)", "\"arg0",
                        "\"result0\"", "\"history\""});
  CHECK(occurrences(text, "subgraph") == 3);
  CHECK(occurrences(text, "map_4x3\\nmap_4x5") == 1);
}

TEST_CASE("Graphviz shows a name as the text that it is" *
          doctest::skip(std::system("command -v dot >/dev/null") != 0)) {
  const TemporaryFolder folder;
  const Vector x;
  write_file(folder / "graph.dot", to_graphviz([&] { return x + 1; }, {{"a\"];\\N <b>&amp;\n", x}}));
  REQUIRE(std::system(("dot -Tsvg -O " + (folder / "graph.dot")).c_str()) == 0);
  check_mentions(read_file(folder / "graph.dot.svg"), {">a&quot;];\\N &lt;b&gt;&amp;amp;\\x0a</text>"});
}

TEST_CASE("a summary counts each tensor once") {
  const Tensor shared = zeros<1000, 2000>(dtype<half>).requires_grad();
  const nn::StateDict state{{"größe", shared}, {"head", shared}, {"new\nline", zeros<3>(dtype<int>)}};
  reset_counters();
  CHECK(nn::summary(state) ==
        "tensor       type     shape             count\n"
        "größe        float16  (1000, 2000)  2,000,000\n"
        "head         float16  (1000, 2000)  2,000,000  tied to größe\n"
        "new\\x0aline  int32    (3)                   3  not trained\n"
        "2,000,000 parameters and 3 other values, in 4,000,012 bytes\n");
  CHECK(counters().kernels == 0);
}

TEST_CASE("a check names the operation that first made a NaN, and a replay then changes nothing") {
  with_and_without_jit([](Mode mode) {
    const ScopedSettings scope({.check = true});
    const Vector x = Vector{0, 1, 4}.requires_grad();
    const Vector out;
    const auto blames = [&](const std::string& message, const std::function<void()>& step) {
      check_error(mode(step), {message});
      check_values(out, {0, 0, 0});
    };
    blames("log: made a NaN in float32(3), from float32(3)", [&] { out.assign(((x - 2).log() * 2).exp()); });
    blames("asin: made a NaN", [&] { out.assign(x.asin().sqrt()); });
    blames("div: made a NaN", [&] { out.assign(x / (x * 2)); });
    blames("softmax: made a NaN", [&] { out.assign((x - inf).softmax()); });
    blames("the gradient of sqrt: made a NaN", [&] { (x.sqrt() * x).sum().backward(); });
    const nn::optim::Adam adam({x});
    blames("the step of Adam: made a NaN", [&] {
      x.zero_grad();
      (x.exp() * inf).sum().backward();
      adam.step();
    });
    check_values(x, {0, 1, 4});

    // A NaN that the program supplies is passed on.
    mode([&] { out.assign((x > 0).where(x, not_a_number).sqrt() + Vector{0, not_a_number, 0}); })();
    check_values(out, {not_a_number, not_a_number, 2});
  });
}
