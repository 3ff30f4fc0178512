// Compiles by running clang or gcc as a child process. No shell is involved, so a path may hold any character.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/posix_file.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/base/system.hpp"
#include "tinygrad/base/text.hpp"
#include "tinygrad/runtime/cpu/toolchain/c_compiler.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline bool is_executable_file(const std::string& path) {
  return !file_identity(path).empty() && ::access(path.c_str(), X_OK) == 0;
}

/// The path of `program`, looked up on PATH unless it holds a slash; empty if there is none.
inline std::string find_program(const std::string& program) {
  if (program.find('/') != std::string::npos) return is_executable_file(program) ? program : "";
  const std::string search_path = environment_text("PATH");
  for (std::string_view folders = search_path; !folders.empty();) {
    const std::string_view folder = take_field(folders, ':');
    std::string path = text_of(folder, '/', program);
    if (!folder.empty() && is_executable_file(path)) return path;
  }
  return {};
}

/// Runs a program with all its output going to the file `log`. Returns how it failed, or nothing if it did not.
inline std::string run_program(ArgumentList& command, const std::string& log) {
  const Vector<char*> words = command.pointers();
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  ::posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);

  // Pool workers block signals, and a child that inherited their mask would outlive Ctrl-C.
  sigset_t no_signals;
  sigemptyset(&no_signals);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &no_signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t child = 0;
  const int error = ::posix_spawn(&child, words[0], &files, &attributes, words.data(), environment_block());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (error != 0) return text_of("it could not be started: ", std::strerror(error));

  // If the program ignores SIGCHLD, this waits but gets no status, and the caller goes by the output alone.
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (WIFSIGNALED(status)) return text_of("it was killed by signal ", WTERMSIG(status));
  return WEXITSTATUS(status) == 0 ? "" : text_of("it exited with status ", WEXITSTATUS(status));
}

/// The files of one compilation, in a private temporary folder.
struct CompilationFiles {
  std::string folder = create_folder();
  std::string source = folder + "/kernel.c";
  std::string object = folder + "/kernel.o";
  std::string log = folder + "/log";

  CompilationFiles() = default;
  CompilationFiles(const CompilationFiles&) = delete;
  CompilationFiles& operator=(const CompilationFiles&) = delete;
  ~CompilationFiles() {
    for (const std::string* file : {&source, &object, &log}) ::unlink(file->c_str());
    ::rmdir(folder.c_str());
  }

 private:
  static std::string create_folder() {
    const std::string parent = environment_text("TMPDIR", "/tmp");
    std::string path = parent + "/tinygrad-XXXXXX";
    if (::mkdtemp(path.data()) == nullptr) fail("TMPDIR", "cannot create a folder in ", parent);
    return path;
  }
};

class SpawnedCompiler final : public CCompiler {
 public:
  explicit SpawnedCompiler(std::string program_path, KernelFormat format = native_kernel_format)
      : path_(std::move(program_path)), format_(format) {}

  [[nodiscard]] std::string name() const override { return path_; }
  [[nodiscard]] std::string identity() const override {
    return file_identity(path_) + (format_ == KernelFormat::library ? " linking" : "");
  }
  std::string start() override { return {}; }

  [[nodiscard]] CompilerOutput compile(const std::string& source, std::string_view flags) const override {
    const CompilationFiles files;
    if (!OpenFile(files.source, O_WRONLY | O_CREAT).write_all(source)) fail("TMPDIR", "cannot write ", files.source);
    ArgumentList command;
    command.add(path_);
    command.add_each(flags);
    command.add(files.source);
    command.add_each(format_ == KernelFormat::library ? "-shared -fvisibility=default -lm" : "-c");
    command.add("-o");
    command.add(files.object);
    const std::string failure = run_program(command, files.log);
    return {.object = failure.empty() ? file_contents(files.object) : "", .log = file_contents(files.log) + failure};
  }

 private:
  std::string path_;
  KernelFormat format_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
