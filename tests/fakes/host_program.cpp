#include "host_program.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <string_view>
#include <utility>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/posix_file.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/building/disk_cache.hpp"

namespace simt {
namespace {

using tinygrad::detail::text_of;

// Linking no library is quickest; the process has libc and libm already. Few segments keep thousands of kernels under
// the system's limit on mappings.
constexpr std::string_view common_flags =
    "-std=c++17\n-w\n-pipe\n-shared\n-fPIC\n-nostdlib\n-fvisibility=hidden\n-fno-exceptions\n-fno-rtti\n"
    "-fno-threadsafe-statics\n-fno-asynchronous-unwind-tables\n-fno-stack-protector\n-fno-strict-aliasing\n"
    "-fno-math-errno\n-ffp-contract=off\n-fsanitize=alignment\n-Wl,-z,noseparate-code,-z,norelro\n-DSIMT_KERNEL\n"
    "-I" SIMT_FOLDER "\n";

std::string machine_flags() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("fma")) return "-mfma\n";
#endif
  return {};
}

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

/// Runs the compiler in an environment of its own: the program's may have no PATH, or preload a sanitizer.
void run_compiler(std::string_view lines, const std::string& log) {
  std::vector<std::string> words = {SIMT_COMPILER};
  while (!lines.empty()) words.emplace_back(tinygrad::detail::take_field(lines, '\n'));
  std::vector<char*> arguments;
  for (std::string& word : words) {
    if (!word.empty()) arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);
  std::string path = "PATH=" + tinygrad::detail::environment_text("PATH") + ":/usr/bin:/bin";
  char* const environment[] = {path.data(), nullptr};

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  pid_t child = 0;
  const int refusal = ::posix_spawn(&child, SIMT_COMPILER, &actions, nullptr, arguments.data(), environment);
  ::posix_spawn_file_actions_destroy(&actions);
  if (refusal != 0) tinygrad::detail::fail("fake", "cannot run " SIMT_COMPILER ", or write ", log);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (status != 0) tinygrad::detail::fail("fake", SIMT_COMPILER " failed:\n", tinygrad::detail::file_contents(log));
}

/// A file that only this thread uses, and removes.
struct Draft {
  std::string path;

  Draft(const std::string& stem, const char* ending) : path(text_of(stem, ".draft-", ::gettid(), ending)) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { ::unlink(path.c_str()); }
};

}  // namespace

HostProgram::HostProgram(const Dialect& dialect, std::string text)
    : flags_(text_of(common_flags, machine_flags(), dialect.flags, '\n')),
      text_(std::move(text)),
      library_(nullptr, &::dlclose) {
  std::string key = text_of(SIMT_COMPILER " " __VERSION__ "\n", flags_, text_);
  key += tinygrad::detail::file_contents(SIMT_FOLDER "/simt.hpp");
  for (const std::string& header : dialect.headers) key += tinygrad::detail::file_contents(header);
  const std::string folder = tinygrad::detail::environment_text("TINYGRAD_FAKE_CACHE", SIMT_CACHE);
  ::mkdir(folder.c_str(), 0700);
  stem_ = text_of(folder, '/', tinygrad::detail::checksum_text(key), '-', key.size());
  optimised_ = exists(stem_ + "-O2.so");
}

std::string HostProgram::library_path() const { return stem_ + (optimised_ ? "-O2.so" : "-O0.so"); }

void HostProgram::build() {
  if (exists(library_path())) return;
  const Draft source(stem_, ".cpp");
  const Draft log(stem_, ".log");
  const Draft library(stem_, ".so");
  if (!tinygrad::detail::OpenFile(source.path, O_WRONLY | O_CREAT | O_TRUNC).write_all(text_)) {
    tinygrad::detail::fail("fake", "cannot write ", source.path);
  }
  run_compiler(text_of(flags_, optimised_ ? "-O2\n" : "-O0\n", source.path, "\n-o\n", library.path), log.path);
  if (std::rename(library.path.c_str(), library_path().c_str()) != 0) {
    tinygrad::detail::fail("fake", "cannot write ", library_path());
  }
}

Code HostProgram::code(const std::string& entry) {
  if (!library_) {
    build();
    library_.reset(::dlopen(library_path().c_str(), RTLD_NOW | RTLD_LOCAL));
    if (!library_) tinygrad::detail::fail("fake", ::dlerror());
  }
  void* const function = ::dlsym(library_.get(), ("simt_entry_" + entry).c_str());
  if (function == nullptr) tinygrad::detail::fail("fake", "no kernel is named ", entry);
  return {static_cast<const Library*>(::dlsym(library_.get(), "simt_library")),
          reinterpret_cast<void (*)(void* const*)>(function)};
}

void HostProgram::optimise() {
  optimised_ = true;
  library_.reset();
}

std::string HostProgram::run(const std::string& entry, const Grid& grid) {
  using Clock = std::chrono::steady_clock;
  const double seconds_to_optimise = 0.1 + 4e-5 * static_cast<double>(text_.size());  // about what the compiler takes
  Code current = code(entry);
  const Clock::time_point start = Clock::now();
  const auto seconds = [&] { return seconds_run_ + std::chrono::duration<double>(Clock::now() - start).count(); };
  std::string fault = simt::run(grid, [&] {
    if (!optimised_ && seconds() > seconds_to_optimise) {
      optimise();
      current = code(entry);
    }
    return current;
  });
  seconds_run_ = seconds();
  return fault;
}

}  // namespace simt
