// Every reader says which file is wrong, and how.
#include "support.hpp"

namespace io_test {
namespace {

struct Reader {
  const char* sample;
  const char* description;  ///< how other readers call the sample
  void (*read_path)(const std::string&);
  void (*read_memory)(const io::Bytes&);
};

constexpr Reader readers[] = {
    {"unusual.safetensors", "is a safetensors file", [](const std::string& path) { io::read_safetensors(path); },
     [](const io::Bytes& file) { io::read_safetensors(file, memory); }},
    {"matrix.npy", "is an npy file", [](const std::string& path) { io::read_npy(path); },
     [](const io::Bytes& file) { io::read_npy(file, memory); }},
    {"compressed.npz", "npz", [](const std::string& path) { io::read_npz(path); },
     [](const io::Bytes& file) { io::read_npz(file, memory); }},
    {"tensor.pt", "PyTorch checkpoint", [](const std::string& path) { io::read_torch(path); },
     [](const io::Bytes& file) { io::read_torch(file, memory); }},
};

void check_all_refuse(const std::string& path, std::string_view cause) {
  for (const Reader& reader : readers) check_refused([&] { reader.read_path(path); }, path, cause);
}

TEST_CASE("wrong files: what a failed download leaves") {
  const TemporaryFolder folder;
  const auto check_contents = [&](const std::string& contents, std::string_view cause) {
    write_file(folder / "model", contents);
    check_all_refuse(folder / "model", cause);
  };
  check_contents("", "is empty");
  check_contents("version https://git-lfs.github.com/spec/v1\noid sha256:5f\nsize 1\n", "is a Git LFS pointer");
  check_contents("\n<!DOCTYPE html><title>404 Not Found</title>", "error page");
  check_contents(R"({"error": "not found"})", "is JSON text");
  check_contents("{error: not JSON}", "JSON");
  check_contents("Entry not found", "match no known format");
}

TEST_CASE("wrong files: paths that lead to no regular file") {
  const TemporaryFolder folder;
  check_all_refuse(folder / "missing", "cannot open: No such file or directory");
  check_all_refuse(folder.path(), "is a folder");
  REQUIRE(::mkfifo((folder / "pipe").c_str(), 0600) == 0);
  check_all_refuse(folder / "pipe", "not a regular file");
}

TEST_CASE("wrong files: another reader's format") {
  for (const Reader& owner : readers) {
    const std::string path = fixture(owner.sample);
    for (const Reader& reader : readers) {
      if (&reader != &owner) check_refused([&] { reader.read_path(path); }, path, owner.description);
    }
  }
}

TEST_CASE("wrong files: cut off at any length") {
  for (const Reader& reader : readers) {
    const std::string whole = read_file(fixture(reader.sample));
    for (u64 length = 1; length < whole.size(); ++length) {
      check_refused([&] { reader.read_memory(in_memory(whole.substr(0, length))); }, memory, "is cut off");
    }
  }
}

TEST_CASE("wrong files: a name in an error is short and printable") {
  CHECK(io::in_quotes("\u00e4\0\x1b\xff"s) == "\"\u00e4\\x00\\x1b\\xff\"");
  CHECK(io::in_quotes(std::string(10'000, 'a')) == '"' + std::string(199, 'a') + "...\"");
}

}  // namespace
}  // namespace io_test
