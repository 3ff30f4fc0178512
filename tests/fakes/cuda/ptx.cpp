// The layouts are those of the PTX ISA, in which lane = 4 * group + member.
#include "ptx.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "simt_runner.hpp"
#include "tinygrad/base/half.hpp"

namespace ptx {
namespace {

using u16 = unsigned short;

std::atomic<long long> products = 0;

template <class Narrow>
float widen(u16 bits) {
  return std::bit_cast<Narrow>(bits);
}

template <class Narrow>
u16 narrow(float value) {
  constexpr u16 canonical_nan = 0x7fff;
  return std::isnan(value) ? canonical_nan : Narrow(value).bits;
}

/// Two 16-bit values in a register, the low half first.
template <class Narrow>
struct Pair {
  using Sum = float;
  static constexpr unsigned count = 2;
  static float element(unsigned word, unsigned index) { return widen<Narrow>(static_cast<u16>(word >> 16 * index)); }
};

/// A float, rounded as by cvt.rna.tf32: to 10 bits of fraction, ties away from zero.
struct Tf32 {
  using Sum = float;
  static constexpr unsigned count = 1;
  static float element(unsigned word, unsigned /*index*/) {
    const auto value = std::bit_cast<float>(word);
    return std::isfinite(value) ? std::bit_cast<float>((word + 0x1000) & 0xffffe000) : value;
  }
};

/// Four bytes in a register, the lowest first.
template <class Byte>
struct Bytes {
  using Sum = std::int32_t;
  static constexpr unsigned count = 4;
  static Sum element(unsigned word, unsigned index) { return static_cast<Byte>(word >> 8 * index); }
};

/// m16n8k32 for bytes, m16n8k16 for pairs, and m16n8k8 for TF32.
template <class Register, class RegisterOfB = Register>
void mma(void* const* lanes) {
  ++products;
  using Sum = typename Register::Sum;
  constexpr unsigned half_depth = 4 * Register::count;
  Sum a[16][2 * half_depth];
  Sum b[2 * half_depth][8];
  Sum c[16][8];
  for (unsigned lane = 0; lane < simt::warp_size; ++lane) {
    const Mma& mine = *static_cast<const Mma*>(lanes[lane]);
    const unsigned group = lane / 4;
    for (unsigned index = 0; index < Register::count; ++index) {
      const unsigned k = lane % 4 * Register::count + index;
      for (unsigned r = 0; r < 4; ++r)
        a[group + r % 2 * 8][k + r / 2 * half_depth] = Register::element(mine.a[r], index);
      for (unsigned r = 0; r < 2; ++r) b[k + r * half_depth][group] = RegisterOfB::element(mine.b[r], index);
    }
    for (unsigned r = 0; r < 4; ++r) c[group + r / 2 * 8][lane % 4 * 2 + r % 2] = std::bit_cast<Sum>(mine.c[r]);
  }
  for (unsigned k = 0; k < 2 * half_depth; ++k) {
    for (unsigned row = 0; row < 16; ++row) {
      for (unsigned column = 0; column < 8; ++column) c[row][column] += a[row][k] * b[k][column];
    }
  }
  for (unsigned lane = 0; lane < simt::warp_size; ++lane) {
    Mma& mine = *static_cast<Mma*>(lanes[lane]);
    for (unsigned r = 0; r < 4; ++r) mine.c[r] = std::bit_cast<unsigned>(c[lane / 4 + r / 2 * 8][lane % 4 * 2 + r % 2]);
  }
}

constexpr std::size_t row_bytes = 16;

bool is_aligned(const void* address) { return reinterpret_cast<std::uintptr_t>(address) % row_bytes == 0; }

/// Lanes 8m to 8m + 7 name the rows of matrix m, and each lane gets two neighbours from each matrix.
template <bool Transposed>
void load_fragments(void* const* lanes) {
  u16 rows[simt::warp_size][8];
  for (unsigned lane = 0; lane < simt::warp_size; ++lane) {
    const u16* const row = static_cast<const Fragments*>(lanes[lane])->row;
    if (!is_aligned(row)) simt::fail("misaligned row in ldmatrix");
    if (!simt::is_in_dynamic_shared(row, row_bytes)) simt::fail("ldmatrix reads outside shared memory");
    std::memcpy(rows[lane], row, row_bytes);
  }
  for (unsigned lane = 0; lane < simt::warp_size; ++lane) {
    for (unsigned matrix = 0; matrix < 4; ++matrix) {
      const auto element = [&](unsigned row, unsigned column) -> unsigned {
        return Transposed ? rows[8 * matrix + column][row] : rows[8 * matrix + row][column];
      };
      static_cast<Fragments*>(lanes[lane])->registers[matrix] =
          element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

/// A thread's asynchronous copies. Each spoils its target at once and fills it as late as it may, so that both
/// starting one too early and reading too early show.
struct Copies {
  struct Copy {
    void* to;
    const void* from;
    std::size_t bytes;  ///< the rest are zeros
    unsigned batch;
  };

  unsigned long long group_serial = 0;
  unsigned committed = 0;
  std::vector<Copy> pending;
};

Copies& own_copies() {
  static auto* const all = new Copies[simt::max_threads];
  Copies& copies = all[simt::running().thread];
  if (copies.group_serial != simt::group_serial()) {
    copies.group_serial = simt::group_serial();
    copies.committed = 0;
    copies.pending.clear();
  }
  return copies;
}

void copy_async(void* to, const void* from, int bytes) {
  if (static_cast<std::size_t>(bytes) > row_bytes) simt::fail("cp.async reads 0 to 16 bytes");
  if (!is_aligned(to) || (bytes > 0 && !is_aligned(from))) simt::fail("misaligned address in cp.async");
  if (!simt::is_in_dynamic_shared(to, row_bytes)) simt::fail("cp.async writes outside shared memory");
  std::memset(to, simt::poison, row_bytes);
  Copies& copies = own_copies();
  copies.pending.push_back({to, from, static_cast<std::size_t>(bytes), copies.committed});
}

void commit_copies() { ++own_copies().committed; }

void await_copies(unsigned batches_left) {
  Copies& copies = own_copies();
  auto copy = copies.pending.begin();
  for (; copy != copies.pending.end() && copy->batch + batches_left < copies.committed; ++copy) {
    std::memset(copy->to, 0, row_bytes);
    if (copy->bytes > 0) std::memcpy(copy->to, copy->from, copy->bytes);
  }
  copies.pending.erase(copies.pending.begin(), copy);
}

}  // namespace

long long matrix_instructions() { return products; }

const Instructions instructions = {
    .widen_f16 = &widen<tinygrad::half>,
    .narrow_f16 = &narrow<tinygrad::half>,
    .narrow_bf16 = &narrow<tinygrad::bfloat16>,
    .mma_f16 = &mma<Pair<tinygrad::half>>,
    .mma_bf16 = &mma<Pair<tinygrad::bfloat16>>,
    .mma_tf32 = &mma<Tf32>,
    .mma_bytes = &mma<Bytes<std::int8_t>, Bytes<std::uint8_t>>,
    .load_fragments = &load_fragments<false>,
    .load_fragments_transposed = &load_fragments<true>,
    .copy_async = &copy_async,
    .commit_copies = &commit_copies,
    .await_copies = &await_copies,
};

}  // namespace ptx
