// The one function of the libclang module. No C++ type and no allocation crosses it, so the module may be built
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
}
