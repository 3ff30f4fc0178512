// Files that change while, or after, they are read.
#include <chrono>

#include "support.hpp"

namespace io_test {
namespace {

constexpr std::string_view changed_file = "was rewritten or truncated after it was opened";

/// As if the file were a large one.
Vector<Array> deferred_arrays(const std::string& path) {
  return io::read_safetensors(io::Source::open(path), path, 0).arrays;
}

/// The file looks as if it had been there for a while, so that the next write shows whatever the clock's resolution.
void write_old_file(const std::string& path, const std::string& contents) {
  write_file(path, contents);
  fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1));
}

TEST_CASE("changing files: what was read does not depend on the file") {
  const TemporaryFolder folder;
  const auto check_reader = [&](const char* name, io::Contents (*read)(const std::string&), int count) {
    write_file(folder / "x", read_file(fixture(name)));
    const io::Contents contents = read(folder / "x");
    write_file(folder / "x", "");
    check_types(contents.arrays, count);
  };
  check_reader("types.safetensors", io::read_safetensors, 13);
  check_reader("types.npz", io::read_npz, 12);
  check_reader("types.pt", io::read_torch, 13);
  check_reader("old_types.pt", io::read_torch, 10);
}

TEST_CASE("changing files: a deferred read survives a save over the file, and its deletion") {
  const TemporaryFolder folder;
  write_file(folder / "x", read_file(fixture("types.safetensors")));
  const Vector<Array> arrays = deferred_arrays(folder / "x");
  io::write_safetensors(folder / "x", {});
  fs::remove(folder / "x");
  for (const Array& array : arrays) array.deferred->finish();
  check_types(arrays, 13);
}

TEST_CASE("changing files: a deferred read never takes the bytes of a rewritten file") {
  const TemporaryFolder folder;
  const std::string original = read_file(fixture("types.safetensors"));
  for (const std::string& replacement : {std::string(original.size(), '\1'), std::string()}) {
    write_old_file(folder / "x", original);
    const Vector<Array> arrays = deferred_arrays(folder / "x");
    arrays[0].deferred->finish();
    write_file(folder / "x", replacement);

    arrays[0].deferred->finish();
    check_types({arrays[0]}, 1);
    for (int attempt = 0; attempt < 2; ++attempt) {
      check_refused([&] { arrays[1].deferred->finish(); }, folder / "x", changed_file);
    }
  }
}

TEST_CASE("changing files: a deferred read makes bools 0 or 1") {
  const TemporaryFolder folder;
  write_file(folder / "x", safetensors_of(R"({"b":{"dtype":"BOOL","shape":[3],"data_offsets":[0,3]}})", "\0\2\1"s));
  const Array array = first_of(deferred_arrays(folder / "x"));
  array.deferred->finish();
  CHECK(raw(array) == "\0\1\1"s);
}

TEST_CASE("changing files: a file that is larger than memory can be opened, and read in part") {
  constexpr u64 terabyte = u64{1} << 40;
  constexpr u64 part = io::large_block_bytes;
  const TemporaryFolder folder;
  const std::string header = text_of(R"({"part":{"dtype":"U8","shape":[)", part, R"(],"data_offsets":[0,)", part,
                                     R"(]},"rest":{"dtype":"U8","shape":[)", terabyte - part, R"(],"data_offsets":[)",
                                     part, ',', terabyte, "]}}");
  write_file(folder / "x", safetensors_of(header, "abc"));
  fs::resize_file(folder / "x", 8 + header.size() + terabyte);
  const Array array = first_of(io::read_safetensors(folder / "x").arrays);
  array.deferred->finish();
  CHECK((raw(array) == "abc" + std::string(part - 3, '\0')));
}

TEST_CASE("changing files: truncation during a load is an error, not a signal") {
  const TemporaryFolder folder;
  write_file(folder / "x", read_file(fixture("types.pt")));
  const io::Source file = io::Source::open(folder / "x");
  fs::resize_file(folder / "x", 2000);
  check_refused([&] { io::read_torch(file, folder / "x"); }, folder / "x", changed_file);
}

}  // namespace
}  // namespace io_test
