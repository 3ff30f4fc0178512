// The PTX instructions that the fake carries out for kernels, which reach them through ptx_on_host.hpp.
#pragma once

#include "simt.hpp"

namespace ptx {

/// One lane's registers. The product is added to `c`.
struct Mma {
  unsigned a[4];
  unsigned b[2];
  unsigned c[4];
};

/// One lane's part in `ldmatrix.x4`.
struct Fragments {
  const unsigned short* row;
  unsigned registers[4];
};

/// `simt::Context::extension` points to this.
struct Instructions {
  float (*widen_f16)(unsigned short);
  unsigned short (*narrow_f16)(float);
  unsigned short (*narrow_bf16)(float);
  simt::Combine mma_f16;
  simt::Combine mma_bf16;
  simt::Combine mma_tf32;
  simt::Combine mma_bytes;
  simt::Combine load_fragments;
  simt::Combine load_fragments_transposed;
  void (*copy_async)(void* shared, const void* global, int bytes);
  void (*commit_copies)();
  void (*await_copies)(unsigned pending);
};

extern const Instructions instructions;

/// How many a warp has carried out, in all launches so far.
long long matrix_instructions();

}  // namespace ptx
