// The fake of NVRTC. Its image is a line with the target, followed by the source.
#include <algorithm>
#include <cstring>
#include <exception>
#include <iterator>
#include <string>
#include <string_view>
#include <type_traits>

#include "kernel_text.hpp"
#include "real_nvrtc.hpp"
#include "tinygrad/runtime/cuda/cuda_api.hpp"

namespace cuda_fake {
namespace {

enum Status { success = 0, invalid_option = 5, compilation_failed = 6 };

constexpr int architectures[] = {75, 80, 86, 89, 90};

struct Program {
  std::string source;
  std::string log = {};
  std::string cubin = {};
  std::string ptx = {};
};

Program& program_at(void* handle) { return *static_cast<Program*>(handle); }

/// Such as "sm_90" or "compute_90". Empty unless the flags are complete and known.
std::string target_in(int count, const char* const* flags) {
  std::string target;
  bool separate_products = false;
  for (int index = 0; index < count; ++index) {
    std::string_view value = flags[index];
    const std::string_view name = take_field(value, '=');
    if (name == "--gpu-architecture") target = value;
    if (name == "--fmad") separate_products = value == "false";
  }
  const auto number = leading_number(target.substr(target.find('_') + 1));
  const bool known = std::find(std::begin(architectures), std::end(architectures), number) != std::end(architectures);
  return known && separate_products ? target : "";
}

int measure(const std::string& text, std::size_t* size) {
  *size = text.empty() ? 0 : text.size() + 1;
  return success;
}

int fetch(const std::string& text, char* to) {
  if (!text.empty()) std::memcpy(to, text.c_str(), text.size() + 1);
  return success;
}

}  // namespace

FAKE_EXPORT const char* nvrtcGetErrorString(int status) {
  return status == invalid_option ? "NVRTC_ERROR_INVALID_OPTION" : "NVRTC_ERROR_COMPILATION";
}

FAKE_EXPORT int nvrtcVersion(int* major, int* minor) {
  ++nvrtc_starts;
  *major = 13;
  *minor = 0;
  return success;
}

FAKE_EXPORT int nvrtcGetNumSupportedArchs(int* count) {
  *count = static_cast<int>(std::size(architectures));
  return success;
}

FAKE_EXPORT int nvrtcGetSupportedArchs(int* list) {
  std::copy(std::begin(architectures), std::end(architectures), list);
  return success;
}

FAKE_EXPORT int nvrtcCreateProgram(void** handle, const char* source, const char* /*name*/, int /*header_count*/,
                                   const char* const* /*headers*/, const char* const* /*header_names*/) {
  *handle = new Program{source};
  ++live_objects;
  return success;
}

FAKE_EXPORT int nvrtcDestroyProgram(void** handle) {
  delete &program_at(*handle);
  *handle = nullptr;
  --live_objects;
  return success;
}

FAKE_EXPORT int nvrtcCompileProgram(void* handle, int flag_count, const char* const* flags) {
  Program& program = program_at(handle);
  const std::string target = target_in(flag_count, flags);
  if (target.empty()) {
    program.log = "the fake needs --fmad=false, and a --gpu-architecture that it lists";
    return invalid_option;
  }
  try {
    if (environment_number("TINYGRAD_FAKE_NVRTC", 1) == 1) check_with_real_nvrtc(program.source);
    if (!is_dry_run()) host_program_for(program.source).build();
  } catch (const std::exception& error) {
    program.log = error.what();
    return compilation_failed;
  }
  (target.starts_with("sm_") ? program.cubin : program.ptx) = text_of(target, '\n', program.source);
  return success;
}

FAKE_EXPORT int nvrtcGetProgramLogSize(void* handle, std::size_t* size) {
  return measure(program_at(handle).log, size);
}
FAKE_EXPORT int nvrtcGetProgramLog(void* handle, char* to) { return fetch(program_at(handle).log, to); }
FAKE_EXPORT int nvrtcGetCUBINSize(void* handle, std::size_t* size) { return measure(program_at(handle).cubin, size); }
FAKE_EXPORT int nvrtcGetCUBIN(void* handle, char* to) { return fetch(program_at(handle).cubin, to); }
FAKE_EXPORT int nvrtcGetPTXSize(void* handle, std::size_t* size) { return measure(program_at(handle).ptx, size); }
FAKE_EXPORT int nvrtcGetPTX(void* handle, char* to) { return fetch(program_at(handle).ptx, to); }

TINYGRAD_NVRTC_FUNCTIONS(FAKE_CHECK_TYPE)

}  // namespace cuda_fake
