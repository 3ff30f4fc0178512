// An export that fails leaves the files of the one before it as they were.
#include <doctest/doctest.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "compiled.hpp"
#include "tinygrad/io/save_together.hpp"

namespace failed_exports {
namespace {

namespace fs = std::filesystem;
namespace io = tinygrad::detail::io;
using tests::check_error;
using tests::TemporaryFolder;

using Contents = std::map<std::string, std::string>;

/// Also shows any temporary file that was left.
Contents contents_of(const TemporaryFolder& folder) {
  Contents contents;
  for (const fs::path path : folder.files())
    contents[path.filename()] = fs::is_regular_file(path) ? tests::read_file(path) : "not a file";
  return contents;
}

/// All three files depend on `Size`.
template <std::int64_t Size>
void export_model(const TemporaryFolder& folder) {
  using Row = tinygrad::Tensor<float, Size>;
  const Row weight = Row::from(std::vector<float>(Size, 2));
  tinygrad::export_c([&](const Row& x) { return x * weight; }, folder / "model", Row());
}

void add(io::FileSet& files, const std::string& path, std::string_view text) { files.add(path, {&text, 1}); }

}  // namespace

TEST_CASE("an export that cannot write one of its files changes none, and one that can changes all") {
  for (const std::string name : {"model.c", "model.h", "model.safetensors"}) {
    CAPTURE(name);
    const TemporaryFolder folder;
    export_model<2>(folder);
    const Contents first = contents_of(folder);
    const auto check_refused = [&](const std::string& cause) {
      const Contents before = contents_of(folder);
      check_error([&] { export_model<100'000>(folder); }, {name, cause});
      CHECK((contents_of(folder) == before));
      fs::remove(folder / name);
    };
    fs::remove(folder / name);
    fs::create_directory(folder / name);
    check_refused("is a folder");
    fs::create_symlink(folder / "absent/file", folder / name);
    check_refused("cannot create");

    export_model<100'000>(folder);
    const Contents second = contents_of(folder);
    CHECK(second.size() == 3);
    for (const auto& [file, text] : first) CHECK((second.at(file) != text));
  }
}

TEST_CASE("an export that runs out of room changes no file") {
  const TemporaryFolder folder;
  export_model<2>(folder);
  const Contents before = contents_of(folder);
  const auto export_within = [&](rlim_t bytes, const auto& export_into, const std::string& too_large) {
    rlimit usual{};
    ::getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit limited{bytes, usual.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    ::setrlimit(RLIMIT_FSIZE, &limited);
    std::string message;
    try {
      export_into(folder);
    } catch (const tinygrad::Error& error) {
      message = error.what();  // Reporting waits, as the limit also holds for this program's output.
    }
    ::setrlimit(RLIMIT_FSIZE, &usual);
    std::signal(SIGXFSZ, handler);
    tests::check_mentions(message, {too_large, "cannot write"});
    CHECK((contents_of(folder) == before));
  };
  export_within(2'000, export_model<3>, "model.c");
  export_within(200'000, export_model<100'000>, "model.safetensors");
}

TEST_CASE("a step that cannot be exported changes no file") {
  const TemporaryFolder folder;
  export_model<2>(folder);
  const Contents before = contents_of(folder);
  using Pair = tinygrad::Tensor<float, 2>;
  check_error([&] { tinygrad::export_c([](const Pair& x) { x.assign(x + 1); }, folder / "model", Pair()); },
              {"argument"});
  CHECK((contents_of(folder) == before));
}

TEST_CASE("when the last of a set cannot take its name, the others are taken back") {
  const TemporaryFolder folder;
  for (const char* name : {"replaced", "last"}) tests::write_file(folder / name, "old");
  const Contents before = contents_of(folder);
  {
    io::FileSet files;
    for (const char* name : {"replaced", "created", "last"}) add(files, folder / name, "new");
    for (const std::string& path : folder.files()) {
      if (path.starts_with(folder / "last.")) fs::remove(path);
    }
    check_error([&] { std::move(files).commit(); }, {"last", "move the new file into place"});
  }
  CHECK((contents_of(folder) == before));
}

TEST_CASE("files are swapped where the file system cannot do it in one step") {
  const TemporaryFolder folder;
  tests::write_file(folder / "a", "first");
  tests::write_file(folder / "b", "second");
  const Contents swapped{{"a", "second"}, {"b", "first"}};
  CHECK(io::swap_in_steps(folder / "a", folder / "b"));
  CHECK((contents_of(folder) == swapped));
  CHECK_FALSE(io::swap_in_steps(folder / "absent", folder / "b"));
  CHECK_FALSE(io::swap_in_steps(folder / "a", folder / "absent"));
  CHECK((contents_of(folder) == swapped));
}

}  // namespace failed_exports
