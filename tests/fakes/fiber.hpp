// Switches between stacks. `swapcontext` would make a system call each time.
#pragma once

#include <cstddef>

/// Saves the running fiber in `*from`, and goes on with `to`. Include this in one translation unit of a library.
extern "C" __attribute__((visibility("hidden"))) void simt_switch(void** from, void* to);

#if defined(__x86_64__)
asm(R"(
  .pushsection .text
  .globl simt_switch
  .hidden simt_switch
simt_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
constexpr std::size_t fiber_frame_words = 8;
constexpr std::size_t fiber_return_word = 6;
#elif defined(__aarch64__)
asm(R"(
  .pushsection .text
  .balign 4
  .globl simt_switch
  .hidden simt_switch
simt_switch:
  stp x29, x30, [sp, #-160]!
  stp x19, x20, [sp, #16]; stp x21, x22, [sp, #32]; stp x23, x24, [sp, #48]
  stp x25, x26, [sp, #64]; stp x27, x28, [sp, #80]
  stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #16]; ldp x21, x22, [sp, #32]; ldp x23, x24, [sp, #48]
  ldp x25, x26, [sp, #64]; ldp x27, x28, [sp, #80]
  ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  ldp x29, x30, [sp], #160
  ret
  .popsection
)");
constexpr std::size_t fiber_frame_words = 20;
constexpr std::size_t fiber_return_word = 1;
#else
#error "the fakes need x86-64 or AArch64"
#endif

/// A fiber that will start in `main`, which must never return. `stack_end` is aligned to 16 bytes.
inline void* new_fiber(void* stack_end, void (*main)()) {
  void** const frame = static_cast<void**>(stack_end) - fiber_frame_words;
  frame[fiber_return_word] = reinterpret_cast<void*>(main);
  return frame;
}
