// A device's primary context and its one stream, and ownership of the driver's objects in that context.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/cuda/cuda_driver.hpp"
#include "tinygrad/runtime/device.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline CudaPointer cuda_pointer(Address address) {
  return reinterpret_cast<std::uintptr_t>(address.memory) + address.offset;
}

class CudaContext {
 public:
  /// Makes the context current on this thread, and then restores the one before: the program may use CUDA too.
  class Scope {
   public:
    explicit Scope(const CudaContext& context) : context_(context) { context.driver.push_context(context.handle_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { context_.leave(); }

   private:
    const CudaContext& context_;
  };

  /// Owns one of the driver's objects, or none.
  class Object {
   public:
    Object() = default;
    Object(void* object, const CudaContext& context, const CudaFunction<void*>& destroy)
        : object_(object), context_(&context), destroy_(&destroy) {}
    Object(Object&& other) noexcept { *this = std::move(other); }
    Object& operator=(Object&& other) noexcept {
      reset();
      object_ = std::exchange(other.object_, nullptr);
      context_ = other.context_;
      destroy_ = other.destroy_;
      return *this;
    }
    ~Object() { reset(); }

    [[nodiscard]] void* get() const { return object_; }
    explicit operator bool() const { return object_ != nullptr; }

    void reset() noexcept {
      if (object_ != nullptr) context_->clean_up(*destroy_, std::exchange(object_, nullptr));
    }

   private:
    void* object_ = nullptr;
    const CudaContext* context_ = nullptr;
    const CudaFunction<void*>* destroy_ = nullptr;
  };

  CudaContext(const std::string& owner, int index, const Settings& settings)
      : driver(owner, settings), device(driver.properties(index)) {
    driver.retain_context(&handle_, device.handle);
    try {
      const Scope scope(*this);
      stream_ = create(driver.create_stream, driver.destroy_stream, unsigned{cuda_non_blocking});
    } catch (...) {
      driver.release_context.attempt(device.handle);
      throw;
    }
  }
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;
  ~CudaContext() {
    stream_.reset();
    driver.release_context.attempt(device.handle);
  }

  [[nodiscard]] void* stream() const { return stream_.get(); }

  /// `make` returns the object through its first parameter. Needs a `Scope`.
  template <class Make, class... Arguments>
  [[nodiscard]] Object create(const Make& make, const CudaFunction<void*>& destroy, Arguments... arguments) const {
    void* object = nullptr;
    make(&object, arguments...);
    return {object, *this, destroy};
  }

  [[nodiscard]] Object create_event(unsigned flags) const {
    return create(driver.create_event, driver.destroy_event, flags);
  }

  /// Ignores failure. The driver shuts down before some static objects are destroyed, and has then freed everything;
  /// and it repeats a kernel's fault at every later call, so none is lost here.
  template <class Argument>
  void clean_up(const CudaFunction<Argument>& function, Argument argument) const noexcept {
    if (driver.push_context.attempt(handle_) != cuda_success) return;
    function.attempt(argument);
    leave();
  }

  const CudaDriver driver;
  const CudaProperties device;

 private:
  void leave() const noexcept {
    void* left = nullptr;
    driver.pop_context.attempt(&left);
  }

  void* handle_ = nullptr;
  Object stream_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
