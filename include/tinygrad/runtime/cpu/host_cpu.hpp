// The processor that this program runs on: what tiling may assume, and the compiler flags that make it true.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#elif !defined(__aarch64__)
#error "tinygrad.hpp supports x86-64 and AArch64"
#elif !defined(__APPLE__)
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <string>
#include <string_view>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/posix_file.hpp"
#include "tinygrad/base/system.hpp"
#include "tinygrad/base/target.hpp"
#include "tinygrad/base/text.hpp"

namespace tinygrad::detail {

struct HostCpu {
  std::string_view vector_unit;
  std::string_view flags;  ///< separated by spaces
  Target target;
  std::string identity;  ///< what "native" means here, since machines may share a cache folder
};

#if defined(__x86_64__)

inline std::string host_identity() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  std::string identity = "x86-64";
  // Vendor; model and features; newer features; their continuation; AMD's features.
  constexpr unsigned queries[][2] = {{0, 0}, {1, 0}, {7, 0}, {7, 1}, {0x80000001, 0}};
  for (const auto& [leaf, subleaf] : queries) {
    if (__get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx) == 0) continue;
    if (leaf == 1) ebx = 0;  // the number of the core that answered
    identity += text_of(' ', eax, '.', ebx, '.', ecx, '.', edx);
  }
  return identity;
}

/// Not every compiler's `__builtin_cpu_supports` knows of it.
inline bool has_avx_vnni() {
  unsigned features = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) != 0 && (features >> 4 & 1) != 0;
}

/// Intel's cores with matrix units (AMX) have `vdpbf16ps` too, but multiply faster in float.
inline bool has_fast_bfloat16_dots() {
  unsigned features = 0;
  unsigned matrix_features = 0;
  unsigned unused = 0;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &matrix_features);
  __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
  return (features >> 5 & 1) != 0 && (matrix_features >> 22 & 1) == 0;
}

// The flags after -march=native overrule a compiler that sees another processor than we do, as it does under Valgrind.
inline HostCpu host_instruction_set() {
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  const bool vnni = avx512 ? __builtin_cpu_supports("avx512vnni") != 0 : has_avx_vnni();
  const IntegerDots dots = vnni ? IntegerDots::mixed_bytes : IntegerDots::byte_pairs;
  if (avx512) {
    // Without the preference, compilers split 64-byte vectors in two on Intel cores, and tiles spill.
    return {"AVX-512",
            "-march=native -mfma -mavx512f -mavx512vl -mavx512bw -mavx512dq -mprefer-vector-width=512",
            {.vector_bytes = 64,
             .vector_registers = 32,
             .has_fma = true,
             .integer_dots = dots,
             .has_bfloat16_dots = has_fast_bfloat16_dots()},
            host_identity()};
  }
  if (avx2) {
    return {"AVX2",
            "-march=native -mavx2 -mfma -mno-avx512f",
            {.vector_bytes = 32, .has_fma = true, .integer_dots = dots},
            host_identity()};
  }
  return {"SSE2", "-march=native -mno-avx", {}, host_identity()};
}

#elif defined(__APPLE__)

// For this architecture compilers assume the first Apple processor, which has all that kernels use.
inline HostCpu host_instruction_set() {
  return {"NEON",
          "-arch arm64",
          {.vector_registers = 32, .has_fma = true, .integer_dots = IntegerDots::signed_bytes},
          system_text("machdep.cpu.brand_string")};
}

#else

inline std::string host_identity() {
  const std::string model = file_contents("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
  return text_of("aarch64 ", ::getauxval(AT_HWCAP), ' ', ::getauxval(AT_HWCAP2), ' ', model);
}

inline HostCpu host_instruction_set() {
  HostCpu host{"NEON", "-mcpu=native", {.vector_registers = 32, .has_fma = true, .l1_ways = 4}, host_identity()};
  if ((::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    host.flags = "-march=armv8.2-a+dotprod";  // For a processor that it does not know, "native" would leave this out.
    host.target.integer_dots = IntegerDots::signed_bytes;
    constexpr unsigned long bfloat16_bit = 1 << 14;  // HWCAP2_BF16, which older C libraries lack
    host.target.has_bfloat16_dots = (::getauxval(AT_HWCAP2) & bfloat16_bit) != 0;
    if (host.target.has_bfloat16_dots) host.flags = "-march=armv8.2-a+dotprod+bf16";
  }
  return host;
}

#endif

/// Takes the sizes from a folder laid out as Linux describes a core's caches. What is missing keeps its value.
inline void read_cache_sizes(const std::string& folder, Target& target) {
  for (int index = 0;; ++index) {
    const auto property = [&](std::string_view name) {
      return file_contents(text_of(folder, "/index", index, '/', name));
    };
    const i64 level = leading_number(property("level"));
    if (level == 0) return;
    const i64 bytes = leading_number(property("size")) << 10;
    if (bytes <= 0 || property("type").starts_with("Instruction")) continue;
    if (level == 2) target.l2_bytes = bytes;
    if (level != 1) continue;
    target.l1_bytes = bytes;
    const i64 ways = leading_number(property("ways_of_associativity"));
    if (ways > 0) target.l1_ways = static_cast<int>(ways);
  }
}

inline HostCpu detect_host_cpu() {
  HostCpu host = host_instruction_set();
#ifdef __APPLE__
  // Level 0 is the fastest kind of core. Several of them share one second-level cache.
  const i64 l1_bytes = system_number("hw.perflevel0.l1dcachesize");
  const i64 l2_bytes = system_number("hw.perflevel0.l2cachesize");
  if (l1_bytes > 0) host.target.l1_bytes = l1_bytes;
  if (l2_bytes > 0) host.target.l2_bytes = l2_bytes / std::max<i64>(system_number("hw.perflevel0.cpusperl2"), 1);
#else
  // Always the first core: where cores differ, asking the current one would change tiles, and so bits, between runs.
  read_cache_sizes("/sys/devices/system/cpu/cpu0/cache", host.target);
#endif
  return host;
}

}  // namespace tinygrad::detail
