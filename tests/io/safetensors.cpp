#include "tinygrad/io/safetensors.hpp"

#include "support.hpp"

namespace io_test {
namespace {

Vector<Array> parse(const std::string& header, const std::string& data) {
  return io::read_safetensors(in_memory(safetensors_of(header, data)), memory).arrays;
}

void check_header_refused(const std::string& header, u64 data_size, std::string_view cause) {
  check_refused([&] { parse(header, std::string(data_size, '\0')); }, memory, cause);
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets,
                  const std::string& type = "F32") {
  return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}";
}

std::string object(const std::string& entries) { return '{' + entries + '}'; }

TEST_CASE("safetensors: every element type") {
  check_types(io::read_safetensors(fixture("types.safetensors")).arrays, 13);
}

TEST_CASE("safetensors: scalars, empty tensors, unusual names and metadata") {
  const auto arrays = io::read_safetensors(fixture("unusual.safetensors")).arrays;
  CHECK(arrays.size() == 3);
  check_floats(named(arrays, "scalar"), {}, {2.5});
  check_floats(named(arrays, "empty"), {0, 3}, {});
  check_floats(named(arrays, "a \"b\"\\\n\u00e4\U0001f600"), {2}, {0, 1});
}

TEST_CASE("safetensors: data is shared where it is aligned and copied where it is not") {
  std::string header = object(entry("w", "3", "0,12"));
  for (int padding = 0; padding < 4; ++padding, header += ' ') {
    const io::Bytes file = in_memory(safetensors_of(header, raw<float>({1, 2, 3})));
    const Array array = first_of(io::read_safetensors(file, memory).arrays);
    check_floats(array, {3}, {1, 2, 3});
    CHECK((array.data.get() == file.data.get() + 8 + header.size()) == (header.size() % 4 == 0));
  }
}

TEST_CASE("safetensors: a header's length may spell the magic of another format") {
  for (const u64 length : {u64{'<'}, u64{'{'}, u64{0x0280}, u64{0x088b1f}}) {
    std::string header = object(entry("w", "", "0,4"));
    header.resize(length, ' ');
    check_floats(parse(header, raw<float>({7}))[0], {}, {7});
  }
}

TEST_CASE("safetensors: blanks, escapes, unknown fields and any order of fields are accepted") {
  const std::string header = R"( { "__metadata__" : null ,
      "\u00E4\u91cd\ud83d\ude00\/\t" : { "data_offsets" : [ 0 , 4 ] , "more" : [ { "a" : -1.5e3 } , true , [ ] ] ,
                                         "shape" : [ 1 ] , "dtype" : "F32" } } )";
  CHECK(names_of(parse(header, raw<float>({1}))) == Names{"\u00e4\u91cd\U0001f600/\t"});
}

TEST_CASE("safetensors: any byte but 0 is true") {
  CHECK(raw(parse(object(entry("b", "4", "0,4", "BOOL")), "\0\1\2\xff"s)[0]) == "\0\1\1\1"s);
}

TEST_CASE("safetensors: tensors must match their bytes") {
  check_header_refused(object(entry("w", "1000,1000", "0,4")), 4,
                       "tensor \"w\": float32 of shape (1000, 1000) needs 4000000 bytes, but its offsets cover 4");
  check_header_refused(object(entry("w", "2", "0,8")), 5, "is cut off: tensor \"w\" ends 3 bytes beyond");
  check_header_refused(object(entry("w", "1", "4,0")), 4, "needs a beginning and an end");
  check_header_refused(object(entry("w", "1", "4")), 4, "needs a beginning and an end");
  check_header_refused(object(entry("w", "1", "4,8")), 8, "follows a gap");
  check_header_refused(object(entry("w", "1", "0,4")), 6, "the last 2 bytes belong to no tensor");
  check_header_refused(object(entry("a", "2", "0,8") + ',' + entry("b", "1", "4,8")), 8, "\"b\": overlaps another");
  check_header_refused(object(entry("a", "1", "0,4") + ',' + entry("a", "1", "4,8")), 8, "\"a\" occurs twice");
  check_header_refused(R"({"w":{"dtype":"F32","data_offsets":[0,4]}})", 4, "has no shape");
  check_header_refused(object(entry("w", "2", "0,4", "F8_E5M2")), 4, "float8 of shape (2) needs 2 bytes");
  check_header_refused(object(entry("w", "2", "0,16", "C64")), 4, "is cut off");
}

TEST_CASE("safetensors: a type that no tensor has is left out") {
  const io::Contents contents = io::read_safetensors(fixture("complex.safetensors"));
  REQUIRE(names_of(contents.arrays) == Names{"w"});
  check_floats(contents.arrays[0], {2}, {0, 1});
  check_left_out(contents, "phase", "\"C64\" (complex numbers)");

  const TemporaryFolder folder;
  write_file(folder / "w", safetensors_of(object(entry("w", "4", "0,2", "F4")), "ab"));
  check_refused([&] { io::read_safetensors(folder / "w"); }, folder / "w",
                R"(has no tensor that can be read: "w" has the unsupported element type "F4")");
}

TEST_CASE("safetensors: malformed JSON") {
  check_header_refused(R"({"w)", 0, "expected a closing quote");
  check_header_refused("{} x", 0, "expected nothing more");
  check_header_refused(object(entry("w", "1", "0,4") + ','), 4, "expected '\"'");
  check_header_refused(object(entry("w", "-1", "0,4")), 4, "not negative");
  check_header_refused(object(entry("w", "1.5", "0,4")), 4, "expected ']'");
  check_header_refused(object(entry("\\x", "1", "0,4")), 4, "an escape sequence");
  check_header_refused(object(entry("\\u12g4", "1", "0,4")), 4, "hexadecimal");
  check_header_refused(object(entry("\n", "1", "0,4")), 4, "control characters");
  for (const char* name : {"\\ud83d", "\\ude00\\ude00", "\\ud83d\\u0041"}) {
    check_header_refused(object(entry(name, "1", "0,4")), 4, "surrogate pair");
  }
  for (const char* name : {"\xff", "\xc3", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    check_header_refused(object(entry(name, "1", "0,4")), 4, "not valid UTF-8");
  }
}

TEST_CASE("safetensors: limits") {
  const std::string huge = little_endian(io::max_header_bytes + 1, 8) + "{}";
  check_refused([&] { io::read_safetensors(in_memory(huge), memory); }, memory, "the limit is 100000000");
  check_header_refused(R"({"__metadata__":)" + std::string(100'000, '['), 0, "nesting exceeds the limit of 100");
  check_header_refused(object(entry("w", repeated("1,", 64) + '1', "0,4")), 4, "more axes than the limit of 64");
  check_header_refused(object(entry("w", "4294967296,4294967296", "0,0")), 0, "too large to address");
  check_header_refused(object(entry("w", "0,4294967296,4294967296", "0,0")), 0, "too large to address");
  check_header_refused(object(entry("w", "18446744073709551617", "0,4")), 4, "is too large");
}

TEST_CASE("safetensors: what is written is read back in order and without a copy") {
  const TemporaryFolder folder;
  Vector<Array> arrays{array_of("odd \"\\\n\0\u00e4"s, DType::u8, {3}, "abc"), {"empty", DType::f32, {0}, {}}};
  for (const Array& array : io::read_safetensors(fixture("types.safetensors")).arrays) arrays.push_back(array);
  io::write_safetensors(folder / "w", arrays);

  const io::Bytes file = io::map_file(folder / "w");
  CHECK(file.view().substr(8).starts_with(R"({"__metadata__":{"format":"pt"},)"));
  const auto read = io::read_safetensors(file, memory).arrays;
  REQUIRE(names_of(read) == names_of(arrays));
  for (int i = 0; i < arrays.size(); ++i) {
    CHECK(read[i].dtype == arrays[i].dtype);
    CHECK(read[i].shape == arrays[i].shape);
    CHECK(raw(read[i]) == raw(arrays[i]));
    CHECK(read[i].data.use_count() == file.data.use_count());
  }

  io::write_safetensors(folder / "w", {});
  CHECK(io::read_safetensors(folder / "w").arrays.empty());
}

TEST_CASE("safetensors: names that could not be read back are not written") {
  const TemporaryFolder folder;
  const auto check_names_refused = [&](const Names& names, std::string_view cause) {
    Vector<Array> arrays;
    for (const std::string& name : names) arrays.push_back(array_of(name, DType::u8, {}, "x"));
    check_refused([&] { io::write_safetensors(folder / "w", arrays); }, folder / "w", cause);
  };
  check_names_refused({"a", "a"}, "occurs twice");
  check_names_refused({"__metadata__"}, "cannot name a tensor \"__metadata__\"");
  check_names_refused({"\xff"}, R"(cannot name a tensor "\xff")");
  CHECK(folder.files().empty());
}

}  // namespace
}  // namespace io_test
