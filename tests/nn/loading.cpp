// Loading: rules for names, tied tensors, entries that are left out, and files that change afterwards.
#include <doctest/doctest.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tinygrad.hpp>
#include <tuple>
#include <vector>

#include "support/sandbox.hpp"
#include "support/tensors.hpp"

namespace loading {
namespace {

using namespace tinygrad;
using namespace tests;
using Keys = std::vector<std::string>;
using Row = Tensor<float, 2>;

std::string sample(const std::string& name) {
  return std::filesystem::path(__FILE__).parent_path().parent_path() / "io" / "files" / name;
}

Keys keys_of(const nn::StateDict& state) {
  Keys keys;
  for (const auto& entry : state) keys.push_back(entry.first);
  return keys;
}

std::string stderr_of(const std::function<void()>& action) {
  const TemporaryFolder folder;
  const int original = ::dup(STDERR_FILENO);
  const int file = ::open((folder / "stderr").c_str(), O_WRONLY | O_CREAT, 0600);
  ::dup2(file, STDERR_FILENO);
  CHECK_NOTHROW(action());
  ::dup2(original, STDERR_FILENO);
  ::close(original);
  ::close(file);
  return read_file(folder / "stderr");
}

struct Encoder {
  Row weight;
  Row bias;
  TINYGRAD_MODULE(Encoder, weight, bias);
};

/// Its members are not listed in the order of their names.
struct TiedRows {
  Row wte;
  Row lm_head = wte;
  TINYGRAD_MODULE(TiedRows, wte, lm_head);
};

TEST_CASE("loading: skipping names forgives nothing else") {
  const Encoder encoder;
  nn::StateDict state{{"weight", Row{1, 2}}, {"bias", Row{3, 4}}, {"pooler.weight", Row()}, {"pooler", Row()}};
  for (const char* prefix : {"pooler", "pooler."}) CHECK(!state.without(prefix).contains("pooler.weight"));
  nn::load_state_dict(encoder, state.without("pooler"));
  check_values(encoder.weight, {1, 2});

  state.erase("bias");
  state["pooler2.weight"] = Row();
  check_error([&] { nn::load_state_dict(encoder, state.without("pooler")); },
              {"missing: bias", "unused: pooler2.weight"});

  // The module's side has rules too.
  nn::load_state_dict(nn::get_state_dict(encoder).without("bias"), {{"weight", Row{5, 6}}});
  check_values(encoder.weight, {5, 6});
  check_values(encoder.bias, {3, 4});
}

TEST_CASE("loading: the names under a prefix") {
  const nn::StateDict state{{"model.a.b", Row{1, 2}}, {"model.c", Row()}, {"model_ema.c", Row()}};
  for (const char* prefix : {"model", "model."}) CHECK(keys_of(state.within(prefix)) == Keys{"a.b", "c"});
  check_values(state.within("model.a").at("b"), {1, 2});
  check_values(state.within("model.a.b").at(""), {1, 2});
  CHECK(keys_of(state.within("")) == keys_of(state));
  check_error([&] { std::ignore = state.within("net"); },
              {R"(under "net"; its names start with "model", "model_ema")"});
}

TEST_CASE("loading: renaming by a rule") {
  const nn::StateDict state{{"gamma", Row{1, 2}}, {"beta", Row{3, 4}}, {"mask", Row()}};
  const Encoder encoder;
  nn::load_state_dict(encoder, state.renamed([](const std::string& name) -> std::optional<std::string> {
    if (name == "mask") return std::nullopt;
    return name == "gamma" ? "weight" : "bias";
  }));
  check_values(encoder.weight, {1, 2});
  check_values(encoder.bias, {3, 4});
  check_error([&] { std::ignore = state.renamed([](const std::string&) { return "x"; }); },
              {R"("beta" and "gamma" would both be renamed "x")"});
}

TEST_CASE("loading: of tied tensors that differ, the last member decides and the other is reported") {
  const TiedRows tied;
  nn::LoadReport report;
  const auto load = [&](const AnyTensor& wte, const AnyTensor& lm_head) {
    return stderr_of([&] { report = nn::load_state_dict(tied, {{"wte", wte}, {"lm_head", lm_head}}); });
  };
  check_mentions(load(Row{1, 2}, Row{1, 5}), {R"("wte" and "lm_head" are tied)", R"(both now hold "lm_head")"});
  check_values(tied.wte, {1, 5});
  CHECK(report.unused == Keys{"wte"});

  const Row equal{3, not_a_number};
  for (const AnyTensor& copy :
       std::vector<AnyTensor>{equal, Row{3, not_a_number}, Tensor<double, 2>{3, not_a_number}}) {
    CHECK(load(equal, copy).find("tied") == std::string::npos);
    CHECK(report.unused.empty());
    check_values(tied.wte, {3, not_a_number});
  }
}

TEST_CASE("loading: what was left out is reported, and asking for it says why") {
  nn::StateDict state;
  check_mentions(stderr_of([&] { state = nn::torch_load(sample("partly.pt")); }), {"partly.pt: left out 14 entries"});
  CHECK(state.left_out.at("sparse").is_data);
  check_error([&] { state.at("sparse"); }, {"partly.pt", "is a sparse tensor"});
  check_error([&] { state.at("ema.weight"); }, {"\"ema\" was left out", "state_dict()"});
  check_error([&] { std::ignore = state.within("ema"); }, {"\"ema\" was left out"});

  const nn::StateDict wanted{{"new.complex", Row()}};
  const nn::StateDict renamed = state.renamed([](const std::string& name) { return "new." + name; });
  check_error([&] { nn::load_state_dict(wanted, renamed); },
              {"partly.pt", "missing: new.complex: ", "complex numbers"});

  check_mentions(stderr_of([&] { state = load_npz(sample("mixed.npz")); }), {"mixed.npz", "\"labels\"", "strings"});
  check_error([&] { state.at("settings"); }, {"Python objects"});
  const nn::StateDict own{{"w", Tensor<float, 2, 3>()}};
  nn::load_state_dict(own, state);
  check_values(own.at("w"), {0, 1, 2, 3, 4, 5});
}

TEST_CASE("loading: settings are left out quietly") {
  nn::StateDict state;
  CHECK(stderr_of([&] { state = nn::torch_load(sample("namespace.pt")); }).find("left out") == std::string::npos);
  CHECK(!state.left_out.at("arguments").is_data);
  check_error([&] { state.at("arguments.rate"); }, {"argparse.Namespace", "not a tensor"});

  const std::map<std::string, std::string> table{{"w", "weight"}};  // It knows nothing of "arguments".
  CHECK(keys_of(state.renamed([&](const std::string& name) { return table.at(name); })) == Keys{"weight"});
}

TEST_CASE("loading: a tensor of any shape can be read back") {
  const nn::StateDict state = nn::safe_load(sample("types.safetensors"));
  for (const auto& [name, tensor] : state) {
    CHECK(tensor.to_vector<double>() == (name == "bool" ? Values{0, 1, 1, 1, 1, 1} : Values{0, 1, 2, 3, 4, 5}));
  }
  const AnyTensor transposed = state.at("int64").as<std::int64_t, 2, 3>().transpose();
  CHECK(transposed.to_vector<std::int64_t>() == std::vector<std::int64_t>{0, 3, 1, 4, 2, 5});
  CHECK((state.at("float32").data<float>() == state.at("float32").data<float>()) == tests::runs_on_cpu());
  CHECK(AnyTensor(Tensor<float, 0, 3>()).to_vector<float>().empty());
  CHECK(AnyTensor(Tensor<std::int64_t, 1, 1>{{(1L << 60) + 1}}).item<std::int64_t>() == (1L << 60) + 1);
  check_error([&] { std::ignore = state.at("int8").item<int>(); }, {"\"int8\" in ", "(2, 3)"});
}

TEST_CASE("loading: nothing that was loaded follows its file") {
  const TemporaryFolder folder;
  const std::string path = folder / "live";
  nn::safe_save({{"weight", Row{1, 2}}, {"bias", Row{3, 4}}}, path);
  nn::safe_save({{"weight", Row{5, 6}}, {"bias", Row{7, 8}}}, folder / "new");
  const nn::StateDict state = nn::safe_load(path);
  const nn::StateDict mapped = nn::safe_map(path);
  check_same(mapped, state);
  const Encoder encoder;
  nn::load_state_dict(encoder, nn::safe_load(path));
  const auto sum = jit([&] { return encoder.weight + encoder.bias; });

  for (const std::string& contents : {read_file(folder / "new"), std::string()}) {
    write_file(path, contents);
    check_values(sum(), {4, 6});
    check_values(state.at("weight"), {1, 2});
    if (!contents.empty()) check_values(mapped.at("weight"), {5, 6});  // which shows that no copy was made
  }
}

/// A file with "weight" {1, 2}, "bias" {3, 4} and a gigabyte of zeros, which takes no room on the disk.
void write_large_file(const std::string& path) {
  std::string header = R"({"weight":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},)"
                       R"("bias":{"dtype":"F32","shape":[2],"data_offsets":[8,16]},)"
                       R"("rest":{"dtype":"U8","shape":[1000000000],"data_offsets":[16,1000000016]}})";
  header.resize(255, ' ');
  const float elements[] = {1, 2, 3, 4};
  write_file(path, '\xff' + std::string(7, '\0') + header + std::string(reinterpret_cast<const char*>(elements), 16));
  std::filesystem::resize_file(path, 8 + header.size() + 1'000'000'016);
}

TEST_CASE("loading: a large file is read as it is used, and never after it has changed") {
  const TemporaryFolder folder;
  write_large_file(folder / "large");
  const auto opened = [&] { return nn::safe_load(folder / "large"); };
  const Encoder loaded;
  nn::load_state_dict(loaded, opened().without("rest"));
  const Row typed = opened().at("weight").as<float, 2>();
  const Row converted = opened().at("bias").cast(dtype<double>).as<double, 2>().cast(dtype<float>);
  const nn::StateDict cloned = nn::clone(opened().without("rest"));
  const nn::StateDict unread = opened();
  CHECK(unread.at("rest").shape() == std::vector<std::int64_t>{1'000'000'000});
  CHECK(unread.at("rest").dtype_name() == std::string_view("uint8"));
  check_values(unread.at("weight"), {1, 2});

  write_file(folder / "large", "");
  check_values(loaded.bias, {3, 4});
  check_values(typed, {1, 2});
  check_values(converted, {3, 4});
  check_values(cloned.at("bias"), {3, 4});
  check_error([&] { unread.at("rest").realize(); }, {folder / "large", "truncated"});

  const Encoder untouched;
  check_error([&] { nn::load_state_dict(untouched, unread.without("rest")); }, {folder / "large", "truncated"});
  check_values(untouched.weight, {0, 0});
}

}  // namespace
}  // namespace loading
