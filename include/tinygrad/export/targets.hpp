// The processors that an export can be tuned for.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/target.hpp"
#include "tinygrad/compiler/render/dialect.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct ExportTarget {
  std::string_view name;
  std::string_view flags;  ///< that make its vectors single instructions
  Target target;

  [[nodiscard]] bool is_for_browsers() const { return name == "wasm"; }

  [[nodiscard]] const Dialect& dialect() const {
    return is_for_browsers() ? wasm_dialect : target.vector_bytes == 0 ? portable_c_dialect : c_dialect;
  }
};

/// Caches are those of common processors. Without vectors they are kept small, as they also size the workspace.
inline constexpr ExportTarget export_targets[] = {
    {"sse2", "", {.compute_units = 8}},
    {"avx2",
     " -march=x86-64-v3",
     {.vector_bytes = 32, .has_fma = true, .compute_units = 8, .integer_dots = IntegerDots::byte_pairs}},
    {"avx2-vnni",
     " -march=x86-64-v3 -mavxvnni",
     {.vector_bytes = 32, .has_fma = true, .compute_units = 8, .integer_dots = IntegerDots::mixed_bytes}},
    {"avx512",
     " -march=x86-64-v4 -mprefer-vector-width=512",
     {.vector_bytes = 64,
      .vector_registers = 32,
      .has_fma = true,
      .l2_bytes = 1 << 20,
      .compute_units = 8,
      .integer_dots = IntegerDots::byte_pairs}},
    {"avx512-vnni",
     " -march=x86-64-v4 -mavx512vnni -mprefer-vector-width=512",
     {.vector_bytes = 64,
      .vector_registers = 32,
      .has_fma = true,
      .l2_bytes = 1 << 20,
      .compute_units = 8,
      .integer_dots = IntegerDots::mixed_bytes}},
    {"avx512-bf16",
     " -march=x86-64-v4 -mavx512vnni -mavx512bf16 -mprefer-vector-width=512",
     {.vector_bytes = 64,
      .vector_registers = 32,
      .has_fma = true,
      .l2_bytes = 1 << 20,
      .compute_units = 8,
      .integer_dots = IntegerDots::mixed_bytes,
      .has_bfloat16_dots = true}},
    {"neon", "", {.vector_registers = 32, .has_fma = true, .l1_ways = 4, .compute_units = 8}},
    {"neon-dotprod",
     " -march=armv8.2-a+dotprod",
     {.vector_registers = 32,
      .has_fma = true,
      .l1_ways = 4,
      .compute_units = 8,
      .integer_dots = IntegerDots::signed_bytes}},
    {"neon-bf16",
     " -march=armv8.2-a+dotprod+bf16",
     {.vector_registers = 32,
      .has_fma = true,
      .l1_ways = 4,
      .compute_units = 8,
      .integer_dots = IntegerDots::signed_bytes,
      .has_bfloat16_dots = true}},
    {"wasm",
     " -DWEB_MODULE --target=wasm32-wasi -msimd128 -mbulk-memory -mnontrapping-fptoint -msign-ext -nostartfiles"
     " -Wl,--no-entry,--strip-all,--stack-first,-z,stack-size=1048576",
     {}},
    {"portable", "", {.vector_bytes = 0, .l1_bytes = 8 << 10, .l2_bytes = 8 << 10}},
};

inline ExportTarget export_target(std::string_view name, const Target& host) {
  if (name == "native")
    return {"native", host.vector_bytes == 64 ? " -march=native -mprefer-vector-width=512" : " -march=native", host};
  std::string known = "native";
  for (const ExportTarget& each : export_targets) {
    if (each.name == name) return each;
    known += text_of(", ", each.name);
  }
  fail("export_c", "there is no target \"", name, "\"; it is one of ", known);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
