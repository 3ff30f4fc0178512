// Reads the kernels' signatures off a CUDA source, and turns it into a program for the host.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common.hpp"
#include "host_program.hpp"

namespace cuda_fake {

struct Signature {
  std::string name;
  std::vector<std::string> parameter_types;
  unsigned max_threads = simt::max_threads;
};

inline std::vector<Signature> signatures_in(std::string_view text) {
  constexpr std::string_view start = "extern \"C\" __global__ void ";
  constexpr std::string_view bounds = "__launch_bounds__(";
  std::vector<Signature> signatures;
  for (std::size_t at = text.find(start); at != std::string_view::npos; at = text.find(start)) {
    text.remove_prefix(at + start.size());
    Signature& signature = signatures.emplace_back();
    if (text.starts_with(bounds)) {
      signature.max_threads = static_cast<unsigned>(leading_number(take_field(text, ')').substr(bounds.size())));
      text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
    }
    signature.name = take_field(text, '(');
    for (std::string_view parameters = take_field(text, ')'); !parameters.empty();) {
      const std::string_view parameter = take_field(parameters, ',');
      const std::size_t star = parameter.rfind('*');
      if (star == std::string_view::npos) tinygrad::detail::fail(signature.name, "takes no pointer in ", parameter);
      signature.parameter_types.emplace_back(parameter.substr(0, star + 1));
    }
  }
  return signatures;
}

inline simt::HostProgram host_program_for(std::string text) {
  constexpr std::string_view shared = "extern __shared__ __align__(16) u8 shared[];";
  for (std::size_t at = text.find(shared); at != std::string::npos; at = text.find(shared, at)) {
    text.replace(at, shared.size(), "u8* const& shared = simt::dynamic_shared;");
  }
  for (const Signature& kernel : signatures_in(text)) {
    text += text_of("\nSIMT_ENTRY(", kernel.name, ", ", kernel.name, '(');
    for (std::size_t index = 0; index < kernel.parameter_types.size(); ++index) {
      text += text_of(index == 0 ? "(" : ", (", kernel.parameter_types[index], ")arguments[", index, ']');
    }
    text += "))\n";
  }
  const simt::Dialect cuda = {
      .flags = "-I" CUDA_FAKE_FOLDER "\n-include\ncuda_on_host.hpp",
      .headers = {CUDA_FAKE_FOLDER "/cuda_on_host.hpp", CUDA_FAKE_FOLDER "/ptx.hpp",
                  CUDA_FAKE_FOLDER "/ptx_on_host.hpp"},
  };
  return {cuda, std::move(text)};
}

}  // namespace cuda_fake
