// Passes a source through the installed NVRTC, which alone sees its inline PTX and counts its registers.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "kernel_text.hpp"
#include "tinygrad/runtime/cuda/nvrtc.hpp"

namespace cuda_fake {

/// Prints a line for each kernel and architecture, and throws if one spills.
inline void check_with_real_nvrtc(const std::string& source) {
  std::string spills;
  for (const int architecture : {80, 90}) {
    const tinygrad::detail::Nvrtc nvrtc("fake", "",
                                        {.model = "", .architecture = architecture, .driver_version = 13000});
    const std::string log = nvrtc.build(source, {"--ptxas-options=-v"}).log;
    for (const Signature& kernel : signatures_in(source)) {
      const auto number_after = [&](std::string_view words) {
        const std::size_t at = log.find(words, log.find(text_of("Function properties for ", kernel.name, '\n')));
        if (at == std::string::npos) tinygrad::detail::fail(kernel.name, "no report from ptxas in:\n", log);
        return leading_number(std::string_view(log).substr(at + words.size()));
      };
      const auto spilled = number_after(" stack frame, ");
      const std::string line = text_of("nvrtc: ", kernel.name, " sm_", architecture, ": ", number_after("Used "),
                                       " registers, ", spilled, " bytes spilled\n");
      std::fputs(line.c_str(), stderr);
      if (spilled != 0) spills += line;
    }
  }
  if (!spills.empty()) throw tinygrad::Error(spills);
}

}  // namespace cuda_fake
