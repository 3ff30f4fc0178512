// The text of GPU kernels, compiled for the host, kept on disk, and run by simt_runner.hpp.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "simt_runner.hpp"

namespace simt {

/// A language's stand-in on the host.
struct Dialect {
  std::string flags;                 ///< for the C++ compiler, one on each line; simt.hpp is already on the path
  std::vector<std::string> headers;  ///< the paths of those that kernels include: a change in one outdates the cache
};

/// Most kernels run for less time than an optimising compiler takes. So a program starts unoptimised, and is built
/// again once it has run for long enough, even in the middle of a launch. Both builds give the same bits.
///
/// Different programs may be used by different threads. Failures of the compiler throw a `tinygrad::Error` with its
/// log.
class HostProgram {
 public:
  /// `text` has a SIMT_ENTRY for each kernel. Nothing is compiled yet.
  HostProgram(const Dialect& dialect, std::string text);

  /// Compiles, unless the disk cache has the result.
  void build();

  [[nodiscard]] Code code(const std::string& entry);

  /// Returns the fault, if there is one.
  [[nodiscard]] std::string run(const std::string& entry, const Grid& grid);

 private:
  [[nodiscard]] std::string library_path() const;
  void optimise();

  std::string flags_;
  std::string text_;
  std::string stem_;  ///< of this program's files in the cache
  bool optimised_ = false;
  double seconds_run_ = 0;
  std::unique_ptr<void, int (*)(void*)> library_;
};

}  // namespace simt
