// What the loader must know about a processor: how an address is written into an instruction, and how to jump far.
#pragma once

#include <cstdint>
#include <cstring>

#include "tinygrad/base/error.hpp"

#ifdef __ELF__
#include <elf.h>

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Every symbol that needs one gets a trampoline. System libraries lie beyond the range of a branch, so calls go
/// through `jump`, while `address` doubles as the symbol's entry in the global offset table.
struct Trampoline {
#if defined(__x86_64__)
  std::uint8_t jump[8] = {0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc};  // jmp *2(%rip)
#else
  std::uint32_t jump[2] = {0x58000050, 0xd61f0200};  // ldr x16, .+8; br x16
#endif
  const void* address = nullptr;
};

// The two architectures number their relocations apart, so one switch serves both.
inline bool is_branch_relocation(std::uint32_t type) {
  return type == R_X86_64_PLT32 || type == R_AARCH64_CALL26 || type == R_AARCH64_JUMP26;
}

inline bool is_got_relocation(std::uint32_t type) {
  return type == R_X86_64_GOTPCREL || type == R_X86_64_GOTPCRELX || type == R_X86_64_REX_GOTPCRELX ||
         type == R_AARCH64_ADR_GOT_PAGE || type == R_AARCH64_LD64_GOT_LO12_NC;
}

inline std::size_t relocation_bytes(std::uint32_t type) {
  return type == R_X86_64_64 || type == R_AARCH64_ABS64 ? 8 : 4;
}

/// Replaces `width` bits of the 32-bit word at `place`, from bit `shift` up, with the low bits of `value`.
TINYGRAD_OUTLINE inline void patch_bits(char* place, int shift, int width, i64 value) {
  std::uint32_t word = 0;
  std::memcpy(&word, place, sizeof word);
  const u64 mask = ((u64{1} << width) - 1) << shift;
  word = static_cast<std::uint32_t>((word & ~mask) | ((static_cast<u64>(value) << shift) & mask));
  std::memcpy(place, &word, sizeof word);
}

TINYGRAD_OUTLINE inline void patch_distance(char* place, int shift, int width, i64 distance) {
  const i64 reach = i64{1} << (width - 1);
  if (distance < -reach || distance >= reach) fail("kernel loader", "a reference does not fit in ", width, " bits");
  patch_bits(place, shift, width, distance);
}

/// Makes the instruction or pointer at `place` refer to the address `target`.
inline void apply_relocation(std::uint32_t type, char* place, i64 target) {
  const auto origin = reinterpret_cast<i64>(place);
  const i64 distance = target - origin;
  const i64 pages = (target >> 12) - (origin >> 12);
  const i64 within_page = target & 0xfff;
  switch (type) {
    case R_X86_64_64:
    case R_AARCH64_ABS64: std::memcpy(place, &target, sizeof target); return;
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
    case R_X86_64_GOTPCREL:
    case R_X86_64_GOTPCRELX:
    case R_X86_64_REX_GOTPCRELX:
    case R_AARCH64_PREL32: return patch_distance(place, 0, 32, distance);
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26: return patch_distance(place, 0, 26, distance >> 2);
    case R_AARCH64_CONDBR19:
    case R_AARCH64_LD_PREL_LO19: return patch_distance(place, 5, 19, distance >> 2);
    case R_AARCH64_ADR_PREL_PG_HI21:
    case R_AARCH64_ADR_GOT_PAGE:
      patch_bits(place, 29, 2, pages);
      patch_distance(place, 5, 19, pages >> 2);
      return;
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return patch_bits(place, 10, 12, within_page);
    case R_AARCH64_LDST16_ABS_LO12_NC: return patch_bits(place, 10, 12, within_page >> 1);
    case R_AARCH64_LDST32_ABS_LO12_NC: return patch_bits(place, 10, 12, within_page >> 2);
    case R_AARCH64_LDST64_ABS_LO12_NC:
    case R_AARCH64_LD64_GOT_LO12_NC: return patch_bits(place, 10, 12, within_page >> 3);
    case R_AARCH64_LDST128_ABS_LO12_NC: return patch_bits(place, 10, 12, within_page >> 4);
    default: fail("kernel loader", "unsupported relocation type ", type);
  }
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
#endif
