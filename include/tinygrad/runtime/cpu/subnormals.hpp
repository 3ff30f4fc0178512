// Linking with -ffast-math makes the processor treat subnormal floats as zero in the whole process. Kernels opt out.
#pragma once

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail {

/// This thread, and any that it starts meanwhile, computes with subnormals until the end of the scope.
class KeepSubnormals {
 public:
  KeepSubnormals() {
    if (flushes()) set_mode(outer_mode_ & ~flush_bits);
  }
  KeepSubnormals(const KeepSubnormals&) = delete;
  KeepSubnormals& operator=(const KeepSubnormals&) = delete;
  ~KeepSubnormals() {
    if (flushes()) set_mode(outer_mode_);
  }

 private:
#if defined(__x86_64__)
  static constexpr u64 flush_bits = 0x8040;  // FTZ and DAZ
  static u64 mode() { return __builtin_ia32_stmxcsr(); }
  static void set_mode(u64 bits) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(bits)); }
#else
  static constexpr u64 flush_bits = u64{1} << 24;  // FZ
  static u64 mode() {
    u64 bits = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_mode(u64 bits) { __asm__ volatile("msr fpcr, %0" : : "r"(bits)); }
#endif

  [[nodiscard]] bool flushes() const { return (outer_mode_ & flush_bits) != 0; }

  u64 outer_mode_ = mode();
};

}  // namespace tinygrad::detail
