// Takes the place of a kernel's inline PTX. It is included after the kernel's own types.
#pragma once

#include "ptx.hpp"

#define PTX (*static_cast<const ptx::Instructions*>(simt::context->extension))

template <class A, class B, class C>
static C multiply_in_warp(const A& a, const B& b, C c, simt::Combine instruction) {
  ptx::Mma mine;
  __builtin_memcpy(mine.a, &a, sizeof mine.a);
  __builtin_memcpy(mine.b, &b, sizeof mine.b);
  __builtin_memcpy(mine.c, &c, sizeof mine.c);
  simt::exchange(&mine, instruction);
  __builtin_memcpy(&c, mine.c, sizeof mine.c);
  return c;
}

static inline u32x4 load_in_warp(const u16* row, simt::Combine instruction) {
  ptx::Fragments mine = {row, {}};
  simt::exchange(&mine, instruction);
  return __builtin_bit_cast(u32x4, mine.registers);
}

static inline f32 widen_f16(u16 bits) { return PTX.widen_f16(bits); }
static inline u16 narrow_f16(f32 value) { return PTX.narrow_f16(value); }
static inline u16 narrow_bf16(f32 value) { return PTX.narrow_bf16(value); }
static inline u32 pair_of_f16(f32 low, f32 high) { return narrow_f16(low) | u32{narrow_f16(high)} << 16; }
static inline u32 pair_of_bf16(f32 low, f32 high) { return narrow_bf16(low) | u32{narrow_bf16(high)} << 16; }
static inline f32 quick_exp2(f32 x) { return x < -126 ? 0 : exp2f(x); }

static inline f32x4 mma_f16(u32x4 a, u32x2 b, f32x4 c) { return multiply_in_warp(a, b, c, PTX.mma_f16); }
static inline f32x4 mma_bf16(u32x4 a, u32x2 b, f32x4 c) { return multiply_in_warp(a, b, c, PTX.mma_bf16); }
static inline f32x4 mma_f32(f32x4 a, f32x2 b, f32x4 c) { return multiply_in_warp(a, b, c, PTX.mma_tf32); }
static inline i32x4 mma_bytes(i32x4 a, i32x2 b, i32x4 c) { return multiply_in_warp(a, b, c, PTX.mma_bytes); }

static inline u32x4 load_fragments(const u16* row) { return load_in_warp(row, PTX.load_fragments); }
static inline u32x4 load_fragments_transposed(const u16* row) {
  return load_in_warp(row, PTX.load_fragments_transposed);
}

static inline void copy_async(void* to, const void* from, int bytes) { PTX.copy_async(to, from, bytes); }
static inline void commit_copies() { PTX.commit_copies(); }

template <int Pending>
static void await_copies() {
  PTX.await_copies(Pending);
}
