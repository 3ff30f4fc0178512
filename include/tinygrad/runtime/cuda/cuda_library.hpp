// One of NVIDIA's libraries, and functions in it that turn a bad status into an `Error`.
#pragma once

#include <string>
#include <utility>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/shared_library.hpp"
#include "tinygrad/runtime/cuda/cuda_api.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class CudaLibrary {
 public:
  CudaLibrary(const std::string& owner, const Vector<std::string>& paths, const std::string& advice)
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

class AnyCudaFunction {
 public:
  AnyCudaFunction(const CudaLibrary& library, const char* symbol)
      : address_(library.file().find<void>(symbol)), library_(&library), symbol_(symbol) {}

  void check(int status) const { library_->check(status, symbol_); }

 protected:
  void* address_;

 private:
  const CudaLibrary* library_;
  const char* symbol_;
};

template <class... Parameters>
class CudaFunction : public AnyCudaFunction {
 public:
  using AnyCudaFunction::AnyCudaFunction;

  TINYGRAD_INLINE void operator()(Parameters... arguments) const { check(attempt(arguments...)); }

  /// For callers that expect some failures, or may not throw.
  TINYGRAD_INLINE int attempt(Parameters... arguments) const noexcept {
    return reinterpret_cast<int (*)(Parameters...)>(address_)(arguments...);
  }
};

/// Turns a row of a list in cuda_api.hpp into a member of a `CudaLibrary`.
#define TINYGRAD_CUDA_MEMBER(name, symbol, ...) const CudaFunction<__VA_ARGS__> name{*this, #symbol};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
