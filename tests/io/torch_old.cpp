// The checkpoints from before PyTorch 1.6. The views in old_protocol*.pt are checked with those of today's format.
#include "pickles.hpp"

namespace io_test {
namespace {

/// As Python 2 wrote it. `part` is None, or says which part of the storage is meant.
std::string old_storage(const std::string& part = "N", const std::string& type = "FloatStorage") {
  return tuple("U\7storage" + global("torch", type) + "U\1kU\3cpu" + integer(4) + part) + 'Q';
}

std::string old_header() { return text_of("\x80\2", io::torch_magic, ".M\xe9\3.}."); }

/// Its one storage holds 0, 1, 2 and 3.
std::string sequence_of(const std::string& pickle, const std::string& keys = "U\1k", u64 length = 4) {
  return old_header() + pickle + '.' + list(keys) + '.' + little_endian(length, 8) + raw<float>({0, 1, 2, 3});
}

io::Contents read_old(const std::string& file) { return io::read_torch(in_memory(file), memory); }

void check_old_refused(const std::string& file, std::string_view cause) {
  check_refused([&] { read_old(file); }, memory, cause);
}

TEST_CASE("old torch: every element type, among storages that cannot be read") {
  const io::Contents contents = io::read_torch(fixture("old_types.pt"));
  check_types(contents.arrays, 10);
  CHECK(data_left_out(contents) == Names{"complex", "quantized"});
}

TEST_CASE("old torch: the spellings of Python 2 and of PyTorch before 0.4.1") {
  const io::Contents contents = io::read_torch(fixture("old_spellings.pt"));
  REQUIRE(names_of(contents.arrays) == Names{"matrix", "parameter", "variable", "by_class"});
  for (int i = 0; i < 3; ++i) check_floats(contents.arrays[i], {2, 3}, counting(6));
  check_floats(contents.arrays[3], {2}, {2, 5});
  CHECK(data_left_out(contents) == Names{});
}

TEST_CASE("old torch: a storage may be part of another") {
  const auto part = [](i64 start, i64 length) { return old_storage(tuple("U\1p" + integer(start) + integer(length))); };
  check_floats(first_of(read_old(sequence_of(view(1, {2}, {1}, part(1, 3)))).arrays), {2}, {2, 3});
  check_old_refused(sequence_of(view(0, {3}, {1}, part(1, 2))), "reaches beyond the 2 elements");
  check_old_refused(sequence_of(view(0, {1}, {1}, part(3, 2))), "needs 20 bytes, but the file has 16");

  const std::string no_axes = tuple(part(4, 0) + integer(0) + "))");
  check_floats(first_of(read_old(sequence_of(global("torch._utils", "_rebuild_tensor") + no_axes + 'R')).arrays), {0},
               {});
}

TEST_CASE("old torch: a pickle may be longer than the first look at it") {
  const std::string pickle =
      dict(text("note") + text(std::string(200'000, 'a')) + "U\1w" + view(0, {4}, {1}, old_storage()));
  check_floats(named(read_old(sequence_of(pickle)).arrays, "w"), {4}, counting(4));
}

TEST_CASE("old torch: a second checkpoint in the file is reported") {
  const std::string one = sequence_of(view(0, {4}, {1}, old_storage()));
  CHECK(data_left_out(read_old(one + one)) == Names{"<next checkpoint>"});
}

TEST_CASE("old torch: damage") {
  const std::string whole = view(0, {4}, {1}, old_storage());
  check_old_refused(sequence_of(whole, ""), "its storage \"k\" is missing");
  check_old_refused(sequence_of(whole, "U\1x"), "which nothing refers to");
  check_old_refused(sequence_of(whole, "U\1k", 3), "does not have the declared 16 bytes");
  check_old_refused(sequence_of(whole, "U\1k", u64{1} << 40), "is cut off");
  check_old_refused(sequence_of(whole, "U\1k", u64{1} << 62), "too large to address");
  check_old_refused(sequence_of(view(0, {4}, {1}, old_storage("N", "NewStorage"))), "unknown class");
  check_old_refused(text_of("\x80\2", io::torch_magic, ".K\7."), "unknown version 7");

  const std::string file = read_file(fixture("old_spellings.pt"));
  for (u64 length = 14; length < file.size(); ++length) check_old_refused(file.substr(0, length), "is cut off");
}

TEST_CASE("old torch: the limits hold") {
  const std::string nested = view(0, {4}, {1}, old_storage()) + std::string(io::max_nesting + 1, '\x85');
  check_old_refused(sequence_of(nested), "nesting exceeds the limit of 100");
  check_old_refused(sequence_of(view(0, {i64{1} << 40}, {0}, old_storage())), "its views expand 16 stored bytes");

  const TemporaryFolder folder;
  write_file(folder / "long", old_header() + 'X' + little_endian(io::max_header_bytes, 4));
  fs::resize_file(folder / "long", 2 * io::max_header_bytes);
  check_refused([&] { io::read_torch(folder / "long"); }, folder / "long", "more bytes than the limit of 100000000");
}

TEST_CASE("old torch: tar archives") {
  for (const char* file : {"tar_protocol0.pt", "tar_protocol2.pt"}) {
    INFO(std::string(file));
    const io::Contents contents = io::read_torch(fixture(file));
    REQUIRE(names_of(contents.arrays) ==
            Names{"model.matrix", "model.columns", "model.from_part", "model.steps\u00e4\u91cd"});
    check_floats(contents.arrays[0], {2, 3}, counting(6));
    check_floats(contents.arrays[1], {2, 2}, {1, 2, 4, 5});
    check_floats(contents.arrays[2], {2}, {3, 4});
    CHECK(elements_of<i64>(contents.arrays[3]) == std::vector<i64>{7, 8});
    CHECK(data_left_out(contents) == Names{});
    check_left_out(contents, "arguments", "argparse.Namespace", false);
  }
}

TEST_CASE("old torch: tar archives that are not sound checkpoints") {
  const std::string whole = read_file(fixture("tar_protocol2.pt"));
  const u64 header = whole.find("storages\0"s);
  const auto changed = [&](u64 offset, const std::string& bytes) {
    return std::string(whole).replace(offset, bytes.size(), bytes);
  };
  check_old_refused(changed(header, "x"), "unpack it first");
  check_old_refused(changed(header + 124, "9"), "not an octal number");
  check_old_refused(changed(header + 124, "00000000001"), "ends too early");
  check_old_refused(changed(header + 512, 'J' + little_endian(io::max_arrays + 1, 4) + '.'), "the limit is 1000000");
  for (u64 length = 300; length < header + 600; length += 97) check_old_refused(whole.substr(0, length), "is cut off");
}

TEST_CASE("old torch: other readers say what the file is") {
  for (const char* name : {"old_protocol1.pt", "old_protocol2.pt", "old_protocol4.pt", "tar_protocol2.pt"}) {
    check_refused([&] { io::read_safetensors(fixture(name)); }, fixture(name), "PyTorch checkpoint");
  }
}

}  // namespace
}  // namespace io_test
