// Names, files and whole programs.
#include <doctest/doctest.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "compiled.hpp"

using namespace tinygrad;
using namespace tests;
using namespace std::string_literals;

namespace {

using Pair = Tensor<float, 2>;

std::string safetensors(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string bytes_of(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

/// Adds its argument to `w`, and returns that times `b`.
struct Accumulator {
  Pair w{1, 2};
  Pair b{3, 4};
  Pair spare;
  Pair tied = b;
  TINYGRAD_MODULE(Accumulator, w, b, spare, tied);

  Pair operator()(const Pair& x) const { return w.assign(w + x) * b; }

  [[nodiscard]] ExportReport write(ExportOptions options) const {
    options.names = nn::get_state_dict(*this);
    return export_c(*this, options, Pair());
  }
};

}  // namespace

TEST_CASE("any name gives a valid identifier, and comes back in a saved file") {
  const TemporaryFolder folder;
  const std::vector<std::string> names{"int",
                                       "state",
                                       "arg0",
                                       "t0",
                                       "linux",
                                       "NULL",
                                       "errno",
                                       "memcpy",
                                       "gamma",
                                       "map_2",
                                       "model_run",
                                       "a.b",
                                       "a_b",
                                       "A.B",
                                       "0",
                                       "",
                                       "_",
                                       "*/ #error x /*",
                                       "line\n#error y\\",
                                       "?\?/",
                                       "%s%n$0",
                                       "\"quoted\"",
                                       "größe",
                                       "😀",
                                       "nul\0byte"s,
                                       "tensor.0",
                                       std::string(300, 'x')};
  nn::StateDict state;
  for (const std::string& name : names) state.emplace(name, Pair(randn<2>()));
  const Pair unnamed = randn<2>();
  const auto step = [&](const Pair& x) {
    Pair total = x + unnamed;
    for (const auto& [name, tensor] : state) total = total * 0.5 + tensor.as<float, 2>();
    return total;
  };
  const Pair x{1, 2};
  Compiled embedded(folder, export_c(step, {.path = folder / "model", .names = state, .weights = Weights::embedded}, x),
                    "clang");
  REQUIRE(embedded.load(nullptr) == 0);
  embedded.check_run({x}, {step(x)}, float_rounding);
  CHECK(embedded.explain(embedded.load("weights")) == "the weights are embedded, so no file is read or written");

  Compiled compiled(folder, export_c(step, {.path = folder / "model", .names = state}, x));
  output_of("gcc -fsyntax-only -Wall -Werror " + (folder / "model.c"));  // GNU C has more macros.
  REQUIRE(compiled.load(folder / "model.safetensors") == 0);
  REQUIRE(compiled.save(folder / "saved.safetensors") == 0);
  REQUIRE(compiled.load(folder / "saved.safetensors") == 0);
  compiled.check_run({x}, {step(x)}, float_rounding);
  state.emplace("tensor.0.2", unnamed);
  check_same(nn::safe_load(folder / "saved.safetensors"), state);
}

TEST_CASE("a file that does not fit is named for what it is, and leaves the state alone") {
  const TemporaryFolder folder;
  Compiled compiled(folder, Accumulator().write({.path = folder / "model"}));
  const auto load = [&](const std::string& contents) {
    write_file(folder / "file", contents);
    const std::string before = compiled.state.contents();
    const int error = compiled.load(folder / "file");
    CHECK((error == 0 || compiled.state.contents() == before));
    return compiled.explain(error);
  };
  const auto entry = [](const std::string& name, int begin, const std::string& type = "F32",
                        const std::string& extents = "2", int bytes = 8) {
    return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + extents + R"(],"data_offsets":[)" +
           std::to_string(begin) + "," + std::to_string(begin + bytes) + "]}";
  };
  const std::string data = bytes_of({5, 6, 7, 8});
  const auto with = [&](const std::string& rest) { return "{" + entry("w", 0) + rest + "}"; };
  const std::string good = with("," + entry("b", 8));

  CHECK(load(safetensors(with(""), data.substr(0, 8))) == "a tensor is missing: b");
  CHECK(load(safetensors(with("," + entry("b", 8, "I32")), data)) == "a tensor has the wrong type: b");
  CHECK(load(safetensors(with("," + entry("b", 8, "F32", "1,2")), data)) == "a tensor has the wrong shape: b");
  CHECK(load(safetensors(with("," + entry("b", 8, "F32", "2", 4)), data)) == "the data has the wrong length: b");
  CHECK(load(safetensors(with("," + entry("c", 8)), data)) == "the file has a tensor of an unknown name");
  CHECK(load(safetensors(with("," + entry("w", 8)), data)) == "a tensor is there twice: w");
  check_mentions(load(safetensors(with("," + entry("b", 4)), data)), {"not valid safetensors"});
  CHECK(load(safetensors(good + "x", data)) == "the file is not valid safetensors");
  CHECK(load(safetensors(good, data + "x")) == "the data has the wrong length");
  const std::string whole = safetensors(good, data);
  for (std::size_t length = 0; length < whole.size(); ++length) CHECK(load(whole.substr(0, length)) != "no error");
  for (const std::string& path : {folder / "absent", folder.path()}) CHECK(compiled.load(path) != 0);
  CHECK(compiled.load(nullptr) != 0);

  // Other writers order, space and escape as they like.
  const std::string foreign =
      R"( { "ti\u0065d" : { "data_offsets" : [ 0 , 8 ] , "more" : [ { "a" : "}" } ] , "shape" : [ 2 ] , "dtype" : "F32" } ,
    "__metadata__" : { "\ud83d\ude00" : "\"\n" } , )" +
      entry("spare", 16, "U8", "1", 1) + "," + entry("w", 8) + "}  ";
  REQUIRE(load(safetensors(foreign, data + "x")) == "no error");
  compiled.check_run({Pair{1, 1}}, {Pair{40, 54}});

  CHECK(compiled.explain(compiled.save(folder / "absent/file")) == "the file cannot be opened");
  CHECK(compiled.save(folder.path()) != 0);
  using std::filesystem::perms;
  std::filesystem::permissions(folder / "file", perms::owner_all);
  CHECK(compiled.save(folder / "file") == 0);
  CHECK(std::filesystem::status(folder / "file").permissions() == perms::owner_all);
  std::filesystem::permissions(folder / "file", perms::owner_read);
  CHECK(compiled.explain(compiled.save(folder / "file")) == "the file cannot be written");
  CHECK(std::ranges::none_of(folder.files(), [](const std::string& path) { return path.ends_with(".tmp"); }));
}

TEST_CASE("the loader is clean under the sanitizers, whichever byte of a file is damaged") {
  const TemporaryFolder folder;
  (void)Accumulator().write({.path = folder / "model"});
  output_of("cd " + folder.path() + " && gcc -I." + strict + sanitized +
            "model.c " TESTS_FOLDER "/export/damage.c -lm && ./a.out");
}

TEST_CASE("exports link together, hold no mutable data, and serve two threads") {
  const TemporaryFolder folder;
  const nn::Linear<64, 64> layer;
  (void)Accumulator().write({.path = folder / "model"});
  export_c([&](const Tensor<float, 32, 64>& x) { return layer(x).softmax(); },
           {.path = folder / "other-net", .weights = Weights::embedded}, zeros<32, 64>());
  const std::string in_folder = "cd " + folder.path() + " && ";
  output_of(in_folder + "gcc -O1 -fsanitize=thread -I." + strict +
            "model.c other-net.c " TESTS_FOLDER "/export/threads.c -lm && ./a.out");

  output_of(in_folder + "gcc -O2 -fPIE -c model.c other-net.c");
  const auto symbols = [&](const std::string& file, const std::string& kinds) {
    return output_of(in_folder + "nm -P " + file + " | awk '$2 ~ /[" + kinds + "]/ { printf \"%s \", $1 }'");
  };
  CHECK(symbols("model.o other-net.o", "bBdDCsSgG").empty());
  CHECK(symbols("model.o", "A-TV-Z") == "model_error model_load model_run model_save ");
  CHECK(symbols("model.o", "U").find("alloc") == std::string::npos);
  CHECK(
      output_of(in_folder + "nm -Pu other-net.o | awk '$1 !~ /^(memcpy|memset|_GLOBAL_OFFSET_TABLE_|__stack_chk.*)$/'")
          .empty());
  check_mentions(shell(in_folder + "gcc -ffast-math -c model.c").output, {"without -ffast-math"});
}

TEST_CASE("main runs a step for each argument in its files, and times the kernels") {
  const TemporaryFolder folder;
  const ExportReport report = Accumulator().write({.path = folder / "model", .timing = true, .main = true});
  const std::string program = "cd " + folder.path() + " && ./model ";
  output_of("cd " + folder.path() + " && clang -o model" + strict + "model.c -lm");
  write_file(folder / "x", bytes_of({1, 1, 2, 3}));
  const std::string kernel = report.listing.at(0).substr(0, report.listing.at(0).find('('));
  check_mentions(output_of(program + "--save saved --out results x"),
                 {"elapsed ms", "own ms", "  " + kernel + "\n", "step 2 ", "ms  12 24\n"});
  CHECK(read_file(folder / "results") == bytes_of({6, 12, 12, 24}));
  check_mentions(output_of(program + "--load saved"), {"ms  12 24\n"});

  write_file(folder / "short", bytes_of({1, 1, 2}));
  for (const auto& [arguments, message] : {std::pair{"--load x", "x: the file is not valid"},
                                           {"--steps 3 x", "too few"},
                                           {"short", "within an argument"},
                                           {"absent", "cannot be opened"},
                                           {"--steps many", "Usage"},
                                           {"--help", "Usage"},
                                           {"x x", "Usage"}}) {
    const Outcome outcome = shell(program + arguments);
    CHECK_FALSE(outcome.succeeded);
    check_mentions(outcome.output, {message});
  }
}
