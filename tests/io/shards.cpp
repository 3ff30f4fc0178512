#include "tinygrad/io/shards.hpp"

#include "support.hpp"

namespace io_test {
namespace {

void check_whole_model(const io::Contents& contents) {
  CHECK(contents.arrays.size() == 3);
  check_floats(named(contents.arrays, "a.weight"), {2, 3}, counting(6));
  check_floats(named(contents.arrays, "a.bias"), {2}, counting(2));
  check_floats(named(contents.arrays, "b.weight"), {4}, counting(4));
}

/// A folder with the shards "1" (a.weight and a.bias) and "2" (b.weight).
struct Shards {
  TemporaryFolder outer;
  std::string index = outer / "model/index.json";

  Shards() {
    add("1", "sharded-1-of-2.safetensors");
    add("2", "sharded-2-of-2.safetensors");
  }

  void add(const std::string& name, const std::string& original) const {
    write_file(outer / ("model/" + name), read_file(fixture(original)));
  }

  io::Contents read(const std::string& places) const {
    write_file(index, R"({"weight_map": {)" + places + "}}");
    return io::read_safetensors(index);
  }

  void check_index_refused(const std::string& places, std::string_view cause) const {
    check_refused([&] { read(places); }, index, cause);
  }
};

TEST_CASE("shards: an index stands for the whole model") {
  check_whole_model(io::read_safetensors(fixture("sharded.safetensors.index.json")));
  check_whole_model(io::map_safetensors(fixture("sharded.safetensors.index.json")));
  check_whole_model(io::read_torch(fixture("sharded.bin.index.json")));
}

TEST_CASE("shards: an index may have a byte order mark, and any metadata that Python writes") {
  const Shards shards;
  write_file(shards.index,
             "\xef\xbb\xbf"
             R"({"weight_map": {"a.bias": "1", "b.weight": "2"}, "metadata": [NaN, -Infinity]})");
  check_whole_model(io::read_safetensors(shards.index));
}

TEST_CASE("shards: a snapshot in Hugging Face's cache, where every file is a link") {
  const TemporaryFolder cache;
  fs::create_directory(cache / "snapshot");
  int hash = 0;
  for (const std::string name :
       {"sharded.safetensors.index.json", "sharded-1-of-2.safetensors", "sharded-2-of-2.safetensors"}) {
    const std::string blob = text_of("blobs/", ++hash);
    write_file(cache / blob, read_file(fixture(name)));
    fs::create_symlink("../" + blob, cache / ("snapshot/" + name));
  }
  check_whole_model(io::read_safetensors(cache / "snapshot/sharded.safetensors.index.json"));
}

TEST_CASE("shards: they are looked for only beside the index") {
  const Shards shards;
  shards.add("../outside", "sharded-2-of-2.safetensors");
  shards.add("below/2", "sharded-2-of-2.safetensors");
  for (const std::string& shard : Names{"../outside", shards.outer / "outside", "below/2", R"(..\u002foutside)",
                                        R"(..\\outside)", R"(2\u0000x)", "..", ".", ""}) {
    shards.check_index_refused(R"("b.weight": ")" + shard + '"', "shards must lie beside their index");
  }
}

TEST_CASE("shards: an index and shards that disagree") {
  const Shards shards;
  check_whole_model(shards.read(R"("a.weight": "1", "b.weight": "2")"));  // a.bias is not listed, and not lost
  shards.check_index_refused(R"("a.weight": "2")", R"(tensor "a.weight": is missing from its shard "2")");
  shards.check_index_refused(R"("a.weight": "1", "c": "3")", R"(cannot find its shard "3")");
  shards.check_index_refused(R"("a.weight": "1", "a.weight": "2")", "occurs twice");

  io::write_safetensors(shards.outer / "model/stale",
                        Vector<Array>{array_of("a.bias", DType::f32, {}, raw<float>({9})),
                                      array_of("b.weight", DType::f32, {}, raw<float>({7}))});
  const io::Contents contents = shards.read(R"("b.weight": "stale", "a.bias": "1")");
  check_floats(named(contents.arrays, "a.bias"), {2}, counting(2));
  CHECK(data_left_out(contents) == Names{"a.bias.<in stale>"});
  shards.check_index_refused(R"("b.weight": "stale", "a.weight": "1")", "\"a.bias\" occurs twice");
}

TEST_CASE("shards: what a shard leaves out is reported, and a bad shard is named") {
  const Shards shards;
  shards.add("3", "complex.safetensors");
  check_left_out(shards.read(R"("phase": "3", "b.weight": "2")"), "phase", "complex numbers");

  write_file(shards.outer / "model/3", "version https://git-lfs.github.com/spec/v1\n");
  check_refused([&] { shards.read(R"("w": "3")"); }, shards.outer / "model/3", "Git LFS pointer");
  shards.check_index_refused(R"("w": "index.json")", "is JSON text");  // An index cannot lead to an index.
}

TEST_CASE("shards: malformed indexes and limits") {
  const Shards shards;
  shards.check_index_refused(R"("w": 1)", "malformed JSON");
  shards.check_index_refused(R"(}, "metadata": )" + std::string(1000, '['), "nesting exceeds the limit of 100");
  std::string places = R"("w": "w")";
  for (u64 i = 0; i < io::max_shards; ++i) places += text_of(",\"", i, "\":\"", i, '"');
  shards.check_index_refused(places, "more shards than the limit of 10000");

  fs::resize_file(shards.index, io::max_header_bytes + 1);
  check_refused([&] { io::read_safetensors(shards.index); }, shards.index, "the limit for an index is 100000000");
}

}  // namespace
}  // namespace io_test
