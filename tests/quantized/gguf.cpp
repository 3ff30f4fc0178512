// GGUF files: what PyPI's gguf wrote reads as it reads it, and a damaged file gives an error that says why.
#include <doctest/doctest.h>

#include <cstdint>
#include <limits>
#include <string>
#include <tinygrad/gguf.hpp>
#include <vector>

#include "files.hpp"
#include "support/sandbox.hpp"
#include "support/tensors.hpp"
#include "tinygrad/io/crc32.hpp"

namespace gguf_tests {
namespace {

using namespace tinygrad;
using tests::check_error;

std::string number(std::uint64_t value, int bytes) {
  std::string text;
  detail::io::append_little_endian(text, value, bytes);
  return text;
}

std::string text(const std::string& given) { return number(given.size(), 8) + given; }

std::string header(std::uint64_t tensors, std::uint64_t keys, std::uint64_t version = 3) {
  return "GGUF" + number(version, 4) + number(tensors, 8) + number(keys, 8);
}

/// The extents are from the innermost on.
std::string tensor(const std::string& name, const std::vector<std::uint64_t>& extents, std::uint64_t type,
                   std::uint64_t offset = 0) {
  std::string description = text(name) + number(extents.size(), 4);
  for (const std::uint64_t extent : extents) description += number(extent, 8);
  return description + number(type, 4) + number(offset, 8);
}

std::string with_data(std::string start, const std::string& data, std::size_t alignment = 32) {
  start.resize((start.size() + alignment - 1) / alignment * alignment);
  return start + data;
}

nn::Gguf loaded(const std::string& contents) {
  const tests::TemporaryFolder folder;
  tests::write_file(folder / "model.gguf", contents);
  return nn::gguf_load(folder / "model.gguf");
}

void check_refused(const std::string& contents, const std::string& cause) {
  check_error([&] { loaded(contents); }, {"model.gguf", cause});
}

}  // namespace

TEST_CASE("each format decodes to the bits that PyPI's gguf gives") {
  const nn::Gguf file = nn::gguf_load(tests::stored_file("formats.gguf"));
  for (const detail::quant::Encoding& encoding : detail::quant::encodings) {
    const std::string name(encoding.name);
    INFO(name);
    CHECK(file.at(name).shape() == std::vector<std::int64_t>{2, encoding.is_quantized() ? 512 : 24});
    const auto crc_of = [](const std::vector<float>& values) {
      return detail::io::crc32_of({reinterpret_cast<const char*>(values.data()), 4 * values.size()});
    };
    CHECK(crc_of(file.at(name).to_vector<float>()) == file.metadata.get<std::uint32_t>("crc." + name));
    if (!encoding.is_quantized()) continue;
    const nn::QuantizedWeight<2, 512> weight;
    nn::load_state_dict(weight, {{"", file.at(name)}});
    CHECK(weight.format() == encoding.format);
    CHECK(crc_of(weight.dequantized().to_vector()) == file.metadata.get<std::uint32_t>("crc." + name));
  }
  CHECK(file.at("BF16").dtype_name() == "bfloat16");
}

TEST_CASE("floats are quantised as PyPI's gguf does it") {
  const nn::Gguf file = nn::gguf_load(tests::stored_file("formats.gguf"));
  for (const nn::WeightFormat format : {nn::WeightFormat::q8_0, nn::WeightFormat::q4_0}) {
    const nn::QuantizedWeight<3, 64> weight(file.at("weights").as<float, 3, 64>(), format);
    tests::check_same(weight.dequantized(), file.at("weights." + std::string(nn::name_of(format))));
  }
}

TEST_CASE("metadata of each type is read, and only as what it is") {
  const nn::GgufMetadata metadata = nn::gguf_load(tests::stored_file("formats.gguf")).metadata;
  CHECK(metadata.get<int>("uint8") == 200);
  CHECK(metadata.get<int>("int8") == -100);
  CHECK(metadata.get<int>("uint16") == 60000);
  CHECK(metadata.get<double>("int16") == -30000);
  CHECK(metadata.get<int>("int32") == std::numeric_limits<int>::min());
  CHECK(metadata.get<std::uint64_t>("uint64") == std::numeric_limits<std::uint64_t>::max());
  CHECK(metadata.get<std::int64_t>("int64") == std::numeric_limits<std::int64_t>::min());
  CHECK(metadata.get<double>("float32") == double{0.1F});
  CHECK(metadata.get<double>("float64") == 0.1);
  CHECK(metadata.get<bool>("bool"));
  CHECK(metadata.get<std::string>("string") == "Grüße\n");
  CHECK(metadata.get<std::vector<std::string>>("strings") == std::vector<std::string>{"a", "", "ccc"});
  CHECK(metadata.get<std::vector<std::vector<int>>>("nested") == std::vector<std::vector<int>>{{1, 2}, {-3}});
  CHECK(metadata.get("absent", 7) == 7);
  CHECK(metadata.keys().size() == 25);
  check_error([&] { (void)metadata.get<int>("absent"); }, {"formats.gguf", "no key \"absent\""});
  check_error([&] { (void)metadata.get<int>("float32"); }, {"\"float32\"", "holds a float, not an integer"});
  check_error([&] { (void)metadata.get<std::int64_t>("uint64"); }, {"\"uint64\"", "out of range"});
  check_error([&] { (void)metadata.get<std::vector<int>>("strings"); }, {"holds a string"});
}

TEST_CASE("version 2, another alignment, a scalar and an empty tensor load") {
  const std::string start = header(2, 1, 2) + text("general.alignment") + number(4, 4) + number(256, 4) +
                            tensor("one", {}, 0, 256) + tensor("none", {32, 0}, 8);
  const nn::Gguf file = loaded(with_data(start, std::string(256, 0) + number(0x3f800000, 4), 256));
  CHECK(file.at("one").item<float>() == 1);
  CHECK(file.at("none").to_vector<float>().empty());
}

TEST_CASE("other formats are refused by name") {
  check_refused(with_data(header(1, 0) + tensor("w", {256}, 23), ""), "tensor \"w\": has the format IQ4_XS");
  check_refused(with_data(header(1, 0) + tensor("w", {256}, 10), ""), "Q2_K");
  check_refused(with_data(header(1, 0) + tensor("w", {256}, 777), ""), "number 777");
  check_refused(header(0, 0, 1), "version 1");
  check_refused(header(0, 0, 3 << 24), "big-endian");
  check_refused("version https://git-lfs.github.com/spec/v1\n", "Git LFS");
  check_refused(header(0, 1) + text("split.count") + number(2, 4) + number(3, 2), "llama-gguf-split --merge");
  check_error([] { nn::gguf_load(tests::stored_file("llama/model.safetensors")); }, {"safetensors file, not a GGUF"});
}

TEST_CASE("a damaged file, or one beyond a limit, is refused") {
  const std::string data(128, 0);
  const std::string key = text("k") + number(0, 4) + "x";
  const std::string list = header(0, 1) + text("k") + number(9, 4);
  std::string nested = list;
  for (int depth = 0; depth < 200; ++depth) nested += number(9, 4) + number(1, 8);
  check_refused(nested, "nested beyond the limit");
  check_refused(list + number(8, 4) + number(std::uint64_t{1} << 61, 8), "no room for a list");
  check_refused(header(2'000'000, 0), "2000000 tensors; the limit");
  check_refused(header(0, 200'000), "200000 keys; the limit");
  check_refused(header(0, 1) + number(70'000, 8), "70000 bytes in a name");
  check_refused(header(0, 2) + key + key, "key \"k\": occurs twice");
  check_refused(header(0, 1) + text("k") + number(13, 4), "unknown type 13");
  check_refused(header(0, 1) + text("general.alignment") + number(4, 4) + number(0, 4), "alignment 0");
  check_refused(with_data(header(1, 0) + tensor("w", {1, 1, 1, 1, 1}, 0), data), "5 axes");
  check_refused(with_data(header(1, 0) + tensor("w", {48, 2}, 2), data), "rows of 48, but Q4_0 has blocks of 32");
  check_refused(with_data(header(1, 0) + tensor("w", {std::uint64_t{1} << 40, std::uint64_t{1} << 40}, 0), data),
                "too large");
  check_refused(with_data(header(1, 0) + tensor("w", {~std::uint64_t{0}}, 0), data), "negative extent");
  check_refused(with_data(header(1, 0) + tensor("w", {8}, 0, ~std::uint64_t{0}), data), "is cut off");
  check_refused(with_data(header(2, 0) + tensor("w", {8}, 0) + tensor("w", {8}, 0, 32), data), "occurs twice");
  check_refused(with_data(header(2, 0) + tensor("a", {32}, 0) + tensor("b", {32}, 0), data), "shares its bytes");

  const std::string whole = tests::read_file(tests::stored_file("formats.gguf"));
  for (std::size_t size = 1; size < whole.size() - 32; size += 97) check_refused(whole.substr(0, size), "is cut off");
}

}  // namespace gguf_tests
