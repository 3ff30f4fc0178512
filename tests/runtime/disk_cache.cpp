#include <doctest/doctest.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/kernels.hpp"
#include "support/messages.hpp"
#include "support/sandbox.hpp"

using namespace tinygrad::detail;
using tests::read_file;
using tests::settings_for;
using tests::TemporaryFolder;
using tests::write_file;
namespace fs = std::filesystem;

namespace {

/// Builds and runs a kernel on a new device, as a new process would. Returns whether it came from the cache.
bool hits_cache(const Settings& settings, int addend = 1) {
  CpuDevice device(settings);
  const Binary binary = tests::build(device, tests::kernel(text_of("*x += ", addend, ';')));
  ensure(tests::apply(device, binary, {0})[0] == static_cast<float>(addend), "the wrong kernel ran");
  return binary.from_cache;
}

}  // namespace

TEST_CASE("the cache folder follows the setting, then XDG_CACHE_HOME, then HOME") {
  const tests::ScopedVariable home("HOME", "/home/ada");
  const tests::ScopedVariable caches("XDG_CACHE_HOME", "/caches");
  CHECK(kernel_cache_folder("mine") == "mine");
  CHECK(kernel_cache_folder("0").empty());
  CHECK(kernel_cache_folder("") == "/caches/tinygrad.hpp");
  const tests::ScopedVariable no_caches("XDG_CACHE_HOME", "");
  CHECK(kernel_cache_folder("") == "/home/ada/.cache/tinygrad.hpp");
}

TEST_CASE("the cache is created private, and returns what was stored") {
  const TemporaryFolder folder;
  DiskCache cache(folder / "new/cache");
  const std::string value("a\0\nb", 4);
  CHECK(cache.load("key").empty());
  cache.store("key", value);
  CHECK(cache.load("key") == value);
  CHECK(cache.load("other key").empty());
  CHECK(fs::status(folder / "new/cache").permissions() == fs::perms::owner_all);
}

TEST_CASE("an entry with any byte changed, or cut anywhere, is a miss") {
  const TemporaryFolder folder;
  DiskCache cache(folder.path());
  cache.store("key", "some machine code");
  const std::string path = folder.files().at(0);
  const std::string entry = read_file(path);
  for (std::size_t at = 0; at < entry.size(); ++at) {
    std::string damaged = entry;
    damaged[at] ^= 4;
    write_file(path, damaged);
    CHECK(cache.load("key").empty());
    write_file(path, entry.substr(0, at));
    CHECK(cache.load("key").empty());
  }
}

TEST_CASE("an entry that is larger than the whole cache is not read") {
  const TemporaryFolder folder;
  DiskCache(folder.path()).store("key", std::string(1000, 'x'));
  CHECK(DiskCache(folder.path(), 1000).load("key").empty());
  CHECK(!DiskCache(folder.path(), 2000).load("key").empty());
}

TEST_CASE("an intact entry for another key is a miss") {
  const TemporaryFolder folder;
  const TemporaryFolder other;
  DiskCache(folder.path()).store("key 1", "one");
  DiskCache(other.path()).store("key 2", "two");
  fs::copy_file(other.files().at(0), folder.files().at(0), fs::copy_options::overwrite_existing);
  CHECK(DiskCache(folder.path()).load("key 1").empty());
}

TEST_CASE("a folder or entry that others can write to is refused") {
  const TemporaryFolder folder;
  DiskCache cache(folder.path());
  cache.store("key", "value");
  for (const fs::perms permission : {fs::perms::group_write, fs::perms::others_write}) {
    fs::permissions(folder.path(), fs::perms::owner_all | permission);
    CHECK(cache.load("key").empty());
    cache.store("new key", "value");
    CHECK(folder.files().size() == 1);
    tests::check_mentions(cache.description(), {"refused: others can write"});
  }
  fs::permissions(folder.path(), fs::perms::owner_all);
  CHECK(cache.load("key") == "value");
  fs::permissions(folder.files().at(0), fs::perms::others_write, fs::perm_options::add);
  CHECK(cache.load("key").empty());
}

TEST_CASE("a folder or entry of another user is refused") {
  const TemporaryFolder folder;
  DiskCache cache(folder.path());
  cache.store("key", "value");
  if (::geteuid() != 0) return tests::check_mentions(DiskCache("/").description(), {"another user"});
  for (const std::string& path : {folder.files().at(0), folder.path()}) {
    CHECK(cache.load("key") == "value");
    REQUIRE(::chown(path.c_str(), 1, 0) == 0);
    CHECK(cache.load("key").empty());
    if (path == folder.path()) tests::check_mentions(cache.description(), {"another user"});
    REQUIRE(::chown(path.c_str(), 0, 0) == 0);
  }
}

TEST_CASE("a read-only cache serves what it has, and takes nothing" * doctest::test_suite("fork")) {
  const TemporaryFolder folder;
  DiskCache cache(folder.path());
  cache.store("key", "value");
  fs::permissions(folder.files().at(0), fs::perms::owner_read);
  fs::permissions(folder.path(), fs::perms::owner_read | fs::perms::owner_exec);
  CHECK(tests::child_succeeded(tests::start_child([&] {
    // Without its capabilities, root too is held to permissions.
    __user_cap_header_struct process{_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
    ::syscall(SYS_capset, &process, none);
    cache.store("new key", "value");
    return cache.load("key") == "value" && cache.load("new key").empty();
  })));
  fs::permissions(folder.path(), fs::perms::owner_all);
}

TEST_CASE("the cache stays within its capacity, drops the least recently used, and spares other files") {
  constexpr std::size_t capacity = 20'000;
  const TemporaryFolder folder;
  DiskCache cache(folder.path(), capacity);
  write_file(folder / "notes.txt", "mine");
  cache.store("favourite", "value");
  for (int number = 0; number < 60; ++number) {
    std::size_t total = 0;
    for (const std::string& file : folder.files()) {
      total += fs::file_size(file);
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
    }
    CHECK(total <= capacity);
    CHECK(cache.load("favourite") == "value");
    cache.store(text_of(number), std::string(1000, 'x'));
  }
  CHECK(cache.load("0").empty());
  CHECK(!cache.load("59").empty());
  CHECK(read_file(folder / "notes.txt") == "mine");
}

TEST_CASE("a write that runs out of room leaves nothing behind" * doctest::test_suite("fork")) {
  const TemporaryFolder folder;
  const pid_t child = tests::start_child([&] {
    const rlimit small_files{100, 100};
    std::signal(SIGXFSZ, SIG_IGN);
    ::setrlimit(RLIMIT_FSIZE, &small_files);
    DiskCache cache(folder.path());
    cache.store("key", std::string(1000, 'x'));
    return cache.load("key").empty();
  });
  CHECK(tests::child_succeeded(child));
  CHECK(folder.files().empty());
}

TEST_CASE("a kernel is cached for its source and its compiler") {
  const TemporaryFolder folder;
  for (const char* compiler : {"clang", "gcc"}) {
    CHECK(!hits_cache(settings_for(compiler, folder.path())));
    CHECK(hits_cache(settings_for(compiler, folder.path())));
  }
  CHECK(!hits_cache(settings_for("gcc", folder.path()), 2));
}

TEST_CASE("a kernel built for another processor is not used") {
  const TemporaryFolder folder;
  const Source source = tests::kernel("");
  ThreadPool pool(1);
  HostCpu host = detect_host_cpu();
  const auto is_cached = [&] {
    return CpuKernelBuilder(settings_for("", folder.path()), host).build({&source, 1}, pool).at(0).from_cache;
  };
  CHECK(!is_cached());
  CHECK(is_cached());
  host.identity += " with more features";
  CHECK(!is_cached());
}

TEST_CASE("a warm cache runs no compiler") {
  const TemporaryFolder folder;
  const Settings settings = settings_for(folder / "counting-cc", folder / "cache");
  write_file(settings.compiler, "#!/bin/sh\necho run >> \"$0.log\"\nexec gcc \"$@\"\n");
  fs::permissions(settings.compiler, fs::perms::owner_all);
  CHECK(!hits_cache(settings));
  CHECK(hits_cache(settings));
  CHECK(read_file(folder / "counting-cc.log") == "run\n");
}

TEST_CASE("a damaged kernel is built again") {
  const TemporaryFolder folder;
  const Settings settings = settings_for("", folder.path());
  REQUIRE(!hits_cache(settings));
  fs::resize_file(folder.files().at(0), fs::file_size(folder.files().at(0)) - 1);
  CHECK(!hits_cache(settings));
  CHECK(hits_cache(settings));
}

TEST_CASE("kernels still run with a cache that is off or cannot be created") {
  const TemporaryFolder folder;
  write_file(folder / "file", "");
  for (const std::string& cache : {std::string("0"), folder / "file", folder / "file/cache"}) {
    CHECK(!hits_cache(settings_for("", cache)));
    CHECK(!hits_cache(settings_for("", cache)));
  }
  tests::check_mentions(DiskCache(folder / "file").description(), {"not a folder"});
}

TEST_CASE("eight processes start together on an empty cache" * doctest::test_suite("fork")) {
  const TemporaryFolder folder;
  const Settings settings = settings_for("", folder / "cache");
  std::vector<pid_t> children(8);
  for (pid_t& child : children) {
    child = tests::start_child([&] {
      for (int addend = 0; addend < 3; ++addend) hits_cache(settings, addend);
      return hits_cache(settings);
    });
  }
  for (const pid_t child : children) CHECK(tests::child_succeeded(child));
  CHECK(std::distance(fs::directory_iterator(settings.cache), {}) == 3);
}
