// `export_c`: a step as standalone C.
#pragma once

#include <concepts>
#include <string>
#include <utility>

#include "tinygrad/nn/names.hpp"
#include "tinygrad/tensor/jit.hpp"

namespace tinygrad {

struct ExportOptions {
  std::string path;  ///< "dir/name", without a suffix
  TensorNames names = {};
  std::string target = "native";  ///< or "sse2", "avx2", "avx512", "neon", "portable", "wasm" and others
  Weights weights = Weights::file;
  bool timing = false;   ///< each call prints its kernels' times
  bool main = false;     ///< the source is a whole program
  int threads = 0;       ///< the most that OpenMP may use, which sizes the workspace; 0 for the target's default
  bool prepare = false;  ///< loading also stores weights as kernels read them: faster, but a larger state
};

/// Writes `f`, a callable or a `jit` function, as NAME.h, NAME.c and NAME.safetensors. The `examples` give only the
/// arguments' types and shapes. It runs no step and changes no value.
template <class Callable, class... Examples>
ExportReport export_c(Callable&& f, const ExportOptions& options, const Examples&... examples) {
  const auto function = jit(std::forward<Callable>(f));
  const detail::typed::Traced traced = traced_call(function, examples...);
  return detail::export_recorded({options.path, named_cells(options.names), options.target, options.weights,
                                  options.timing, options.main, options.threads, options.prepare},
                                 traced.arguments, traced.callable);
}

template <class Callable, std::convertible_to<std::string> Path, class... Examples>
ExportReport export_c(Callable&& f, const Path& path, const Examples&... examples) {
  return export_c(std::forward<Callable>(f), ExportOptions{.path = path}, examples...);
}

}  // namespace tinygrad
