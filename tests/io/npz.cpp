// npz files, and through them the zip reader.
#include "tinygrad/io/npz.hpp"

#include "support.hpp"

namespace io_test {
namespace {

Vector<Array> parse_npz(const std::string& file) { return io::read_npz(in_memory(file), memory).arrays; }

void check_npz_refused(const std::string& file, std::string_view cause) {
  check_refused([&] { parse_npz(file); }, memory, cause);
}

std::string matrix() { return read_file(fixture("matrix.npy")); }

/// Offsets within a record of the zip directory.
enum class Field : std::uint8_t { flags = 8, method = 10, compressed_size = 20, size = 24, offset = 42, name = 46 };

std::string with_first_entry(std::string archive, Field field, const std::string& bytes) {
  return archive.replace(archive.find("PK\1\2") + static_cast<u64>(field), bytes.size(), bytes);
}

TEST_CASE("crc32: known values") {
  CHECK(io::crc32_of("") == 0);
  CHECK(io::crc32_of("123456789") == 0xcbf43926);
  CHECK(io::crc32_of("The quick brown fox jumps over the lazy dog") == 0x414fa339);
}

TEST_CASE("npz: every element type") { check_types(io::read_npz(fixture("types.npz")).arrays, 12); }

TEST_CASE("npz: compressed entries") {
  const auto arrays = io::read_npz(fixture("compressed.npz")).arrays;
  REQUIRE(names_of(arrays) == Names{"counting", "zeros"});
  check_floats(arrays[0], {10, 10}, counting(100));
  CHECK(raw(arrays[1]) == std::string(100'000, '\0'));
}

TEST_CASE("npz: no arrays") { CHECK(io::read_npz(fixture("nothing.npz")).arrays.empty()); }

TEST_CASE("npz: folders, and a comment that looks like the end of an archive") {
  const std::string comment = "PK\5\6" + std::string(30, 'x');
  CHECK(names_of(parse_npz(zip_of({{"a/", ""}, {"a/b.npy", matrix()}}, comment))) == Names{"a/b"});
}

TEST_CASE("npz: entries that are no tensors are left out") {
  const io::Contents contents = io::read_npz(fixture("mixed.npz"));
  REQUIRE(names_of(contents.arrays) == Names{"w"});
  check_floats(contents.arrays[0], {2, 3}, counting(6));
  check_left_out(contents, "labels", "\"<U3\" (strings)");
  check_left_out(contents, "settings", "Python objects");
  check_left_out(contents, "phase", "complex numbers");
  check_left_out(contents, "day", "dates");
  check_left_out(contents, "records", "a structure of fields");

  const TemporaryFolder folder;
  write_file(folder / "x", zip_of({{"notes.txt", "text"}}));
  check_refused([&] { io::read_npz(folder / "x"); }, folder / "x", R"(can be read: "notes.txt" is not an npy file)");
}

TEST_CASE("npz: a bad entry is named") {
  check_npz_refused(zip_of({{"x.npy", matrix().substr(0, 130)}}), "entry \"x.npy\": is cut off");
  check_npz_refused(zip_of({{"x.npy", matrix()}, {"x.npy", matrix()}}), "\"x.npy\" occurs twice");
}

TEST_CASE("zip: entries that cannot be trusted") {
  const std::string stored = zip_of({{"x.npy", matrix()}});
  std::string changed = stored;
  changed[stored.find("PK\1\2") - 1] = '\1';
  check_npz_refused(changed, "CRC-32 does not match");
  check_npz_refused(with_first_entry(stored, Field::flags, "\1"), "is encrypted");
  check_npz_refused(with_first_entry(stored, Field::method, "\14"), "compression method 12");
  check_npz_refused(with_first_entry(stored, Field::name, "y"), "disagree on a name");
  check_npz_refused(with_first_entry(stored, Field::offset, little_endian(1'000'000, 4)), "points beyond its end");
  check_npz_refused(with_first_entry(stored, Field::size, little_endian(1, 4)), "cannot expand to");
}

TEST_CASE("zip: expansion is bounded, and must be as declared") {
  const std::string compressed = read_file(fixture("compressed.npz"));
  const auto with_size = [&](Field field, u64 size) {
    return with_first_entry(compressed, field, little_endian(size, 4));
  };
  check_npz_refused(with_size(Field::size, 4'000'000'000), "claims 4000000000 bytes");
  check_npz_refused(with_size(Field::size, 527), "does not inflate to the declared 527 bytes");
  check_npz_refused(with_size(Field::size, 529), "does not inflate to the declared 529 bytes");
  check_npz_refused(with_size(Field::compressed_size, 20), "the compressed data is damaged");
  check_npz_refused(with_size(Field::compressed_size, compressed.size()), "claim more bytes than the file has");
}

TEST_CASE("zip: no changed byte gives different arrays") {
  const std::string whole = read_file(fixture("compressed.npz"));
  const auto expected = parse_npz(whole);
  for (u64 i = 0; i < whole.size(); ++i) {
    CAPTURE(i);
    std::string changed = whole;
    changed[i] = static_cast<char>(changed[i] ^ (1 << i % 8));
    try {
      const auto arrays = parse_npz(changed);
      REQUIRE(names_of(arrays) == names_of(expected));
      CHECK(raw(arrays[0]) + raw(arrays[1]) == raw(expected[0]) + raw(expected[1]));
    } catch (const tinygrad::Error& error) {
      CHECK(std::string_view(error.what()).starts_with(memory));
    }
  }
}

TEST_CASE("zlib: a missing library is an error that says what to do") {
  const TemporaryFolder folder;
  check_refused([&] { io::zlib::load((folder / "libz.so").c_str(), memory); }, memory, "cannot be loaded; install it");
}

}  // namespace
}  // namespace io_test
