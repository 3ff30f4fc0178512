// One of NVIDIA's libraries, and functions in it that turn a bad status into an `Error`.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/shared_library.hpp"
#include "tinygrad/runtime/cuda/cuda_api.hpp"

namespace tinygrad::detail {

class CudaLibrary {
 public:
  CudaLibrary(const std::string& owner, const std::vector<std::string>& paths, const std::string& advice)
      : owner_(owner), file_(owner, paths, advice) {}
  CudaLibrary(const CudaLibrary&) = delete;
  CudaLibrary& operator=(const CudaLibrary&) = delete;
  virtual ~CudaLibrary() = default;

  /// The device that errors are reported for.
  [[nodiscard]] const std::string& owner() const { return owner_; }
  [[nodiscard]] const SharedLibrary& file() const { return file_; }
  [[nodiscard]] virtual std::string explain(int status) const = 0;

  void check(int status, const char* symbol) const {
    if (status != cuda_success) report(status, symbol);
  }

 private:
  [[noreturn]] TINYGRAD_OUTLINE void report(int status, const char* symbol) const {
    fail(owner_, symbol, " failed: ", explain(status));
  }

  std::string owner_;
  SharedLibrary file_;
};

template <class... Parameters>
class CudaFunction {
 public:
  CudaFunction(const CudaLibrary& library, const char* symbol)
      : library_(&library), symbol_(symbol), function_(library.file().find<int(Parameters...)>(symbol)) {}

  void operator()(Parameters... arguments) const { check(function_(arguments...)); }

  /// For callers that expect some failures, or may not throw.
  int attempt(Parameters... arguments) const noexcept { return function_(arguments...); }
  void check(int status) const { library_->check(status, symbol_); }

 private:
  const CudaLibrary* library_;
  const char* symbol_;
  int (*function_)(Parameters...);
};

/// Turns a row of a list in cuda_api.hpp into a member of a `CudaLibrary`.
#define TINYGRAD_CUDA_MEMBER(name, symbol, ...) const CudaFunction<__VA_ARGS__> name{*this, #symbol};

}  // namespace tinygrad::detail
