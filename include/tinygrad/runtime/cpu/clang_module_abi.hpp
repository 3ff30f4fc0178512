// The functions of the libclang module. No C++ type and no allocation crosses them, so the module may be built
// with other flags than the program.
#pragma once

#include <cstddef>

extern "C" {

/// Receives bytes that are valid only during the call.
using TinygradClangSink = void (*)(void* context, const char* bytes, std::size_t size);

/// Compiles C with a null-terminated list of driver flags. Sends the diagnostics to `sink` with `log`, and on success
/// the relocatable object with `object`. Thread-safe.
__attribute__((visibility("default"))) void tinygrad_clang_compile_v1(const char* source, const char* const* flags,
                                                                      TinygradClangSink sink, void* object, void* log);

/// False once the exit of the process has destroyed LLVM's static objects.
__attribute__((visibility("default"))) bool tinygrad_clang_is_alive_v1();
}
