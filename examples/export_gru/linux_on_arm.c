/* Lets a freestanding Cortex-M4 build of filter.c run under qemu-arm, by making Linux's system calls itself. */
#include <stddef.h>

int main(void);

enum { exit_call = 1, read_call = 3, write_call = 4 };

/* The arguments are in r0 to r2 already, and Linux wants the number in r7. */
__attribute__((naked)) static long system_call(long first, const void* second, size_t third, long number) {
  __asm__("push {r7, lr}; mov r7, r3; svc 0; pop {r7, pc}");
}

long read(int file, void* bytes, size_t count) { return system_call(file, bytes, count, read_call); }
long write(int file, const void* bytes, size_t count) { return system_call(file, bytes, count, write_call); }

void _start(void) { system_call(main(), NULL, 0, exit_call); }  // NOLINT(bugprone-reserved-identifier)
