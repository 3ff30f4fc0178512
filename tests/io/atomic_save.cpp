#include "tinygrad/io/atomic_save.hpp"

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "support.hpp"
#include "tinygrad/io/safetensors.hpp"

namespace io_test {
namespace {

void save(const std::string& path, std::string_view contents) { io::save_atomically(path, {&contents, 1}); }

mode_t permissions_of(const std::string& path) { return static_cast<mode_t>(fs::status(path).permissions()); }

constexpr int refused = 3;

/// Saves 4096 bytes in a child process that has first called `prepare`, and returns its status.
int save_in_child(const std::string& path, void (*prepare)()) {
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    prepare();
    try {
      save(path, std::string(4096, 'x'));
    } catch (const tinygrad::Error& error) {
      ::_exit(std::string_view(error.what()).starts_with(path + ": cannot write") ? refused : 1);
    }
    ::_exit(0);
  }
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  return status;
}

/// A write beyond 100 bytes then raises SIGXFSZ.
void limit_file_size(void (*handler)(int)) {
  std::signal(SIGXFSZ, handler);
  const rlimit limit{100, 100};
  ::setrlimit(RLIMIT_FSIZE, &limit);
}

TEST_CASE("save: replaces the contents and leaves nothing else behind") {
  const TemporaryFolder folder;
  const std::string path = folder / std::string(255, 'n');
  save(path, "a long first version");
  save(path, "second");
  CHECK(read_file(path) == "second");
  CHECK(folder.files().size() == 1);
}

TEST_CASE("save: a failed write leaves the old file whole") {
  const TemporaryFolder folder;
  save(folder / "w", "old");
  const int status = save_in_child(folder / "w", [] { limit_file_size(SIG_IGN); });
  CHECK(WEXITSTATUS(status) == refused);
  CHECK(read_file(folder / "w") == "old");
  CHECK(folder.files().size() == 1);
}

TEST_CASE("save: a process that is killed while it writes leaves the old file whole") {
  const TemporaryFolder folder;
  save(folder / "w", "old");
  const int status = save_in_child(folder / "w", [] { limit_file_size([](int) { std::raise(SIGKILL); }); });
  CHECK(WTERMSIG(status) == SIGKILL);
  CHECK(read_file(folder / "w") == "old");
}

TEST_CASE("save: another save's temporary file is left alone") {
  const TemporaryFolder folder;
  const std::string other = folder / text_of("w.", ::getpid(), "-0.tmp");
  write_file(other, "other");
  save(folder / "w", "new");
  CHECK(read_file(folder / "w") == "new");
  CHECK(read_file(other) == "other");
}

TEST_CASE("save: a file can be saved over while its own arrays map it") {
  const TemporaryFolder folder;
  save(folder / "w", read_file(fixture("types.safetensors")));
  const auto mapped = io::map_safetensors(folder / "w").arrays;
  io::write_safetensors(folder / "w", mapped);
  check_types(io::read_safetensors(folder / "w").arrays, 13);
  io::write_safetensors(folder / "w", {});
  check_types(mapped, 13);
}

TEST_CASE("save: a new file follows the umask, and an old one keeps its permissions") {
  const TemporaryFolder folder;
  const mode_t previous = ::umask(027);
  save(folder / "w", "first");
  CHECK(permissions_of(folder / "w") == 0640);
  fs::permissions(folder / "w", fs::perms{0664});
  save(folder / "w", "second");
  CHECK(permissions_of(folder / "w") == 0664);
  ::umask(previous);
}

TEST_CASE("save: a read-only file is kept") {
  const TemporaryFolder folder;
  save(folder / "w", "old");
  fs::permissions(folder.path(), fs::perms::all);
  fs::permissions(folder / "w", fs::perms{0444});
  const int status = save_in_child(folder / "w", [] {
    constexpr uid_t nobody = 65534;
    if (::geteuid() == 0 && ::setuid(nobody) != 0) ::_exit(1);  // root may write to anything
  });
  CHECK(WEXITSTATUS(status) == refused);
  CHECK(read_file(folder / "w") == "old");
}

TEST_CASE("save: symbolic links are followed, even dangling ones") {
  const TemporaryFolder folder;
  fs::create_directory(folder / "runs");
  fs::create_symlink("../w", folder / "runs/best");
  fs::create_symlink(folder / "runs/best", folder / "latest");
  for (const char* contents : {"first", "second"}) {
    save(folder / "latest", contents);
    CHECK(read_file(folder / "w") == contents);
  }
  CHECK(fs::is_symlink(folder / "latest"));
  CHECK(fs::is_symlink(folder / "runs/best"));
}

TEST_CASE("save: a pipe is written to, not replaced") {
  const TemporaryFolder folder;
  const std::string path = folder / "pipe";
  REQUIRE(::mkfifo(path.c_str(), 0600) == 0);
  const io::Descriptor reader(::open(path.c_str(), O_RDONLY | O_NONBLOCK), path, "open");
  save(path, "abc");
  std::string received(3, '\0');
  CHECK(::read(reader.descriptor(), received.data(), received.size()) == 3);
  CHECK(received == "abc");
  CHECK(fs::is_fifo(path));
}

TEST_CASE("save: paths that cannot be saved to") {
  const TemporaryFolder folder;
  check_refused([&] { save(folder.path(), "x"); }, folder.path(), "is a folder");
  check_refused([&] { save(folder / "missing/w", "x"); }, folder / "missing/w", "No such file or directory");
  fs::create_symlink("loop", folder / "loop");
  check_refused([&] { save(folder / "loop", "x"); }, folder / "loop", "too many levels of symbolic links");
}

}  // namespace
}  // namespace io_test
