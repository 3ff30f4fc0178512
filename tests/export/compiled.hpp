// Builds exports with the C compilers, and calls them.
#pragma once

#include <dlfcn.h>
#include <doctest/doctest.h>

#include <cstdio>
#include <cstring>
#include <memory>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "support/sandbox.hpp"
#include "support/tensors.hpp"

namespace tests {

inline const std::string strict = " -std=c11 -Wall -Wextra -Wpedantic -Wshadow -Werror ";
inline const std::string sanitized = " -g1 -fsanitize=address,undefined -fno-sanitize-recover=all ";

struct Outcome {
  bool succeeded;
  std::string output;
};

inline Outcome shell(const std::string& command) {
  FILE* const pipe = ::popen(("(" + command + ") 2>&1").c_str(), "r");
  REQUIRE(pipe != nullptr);
  std::string output;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
  return {::pclose(pipe) == 0, output};
}

inline std::string output_of(const std::string& command) {
  const Outcome outcome = shell(command);
  REQUIRE_MESSAGE(outcome.succeeded, command, "\n", outcome.output.substr(0, 4000));
  return outcome.output;
}

/// Bytes aligned as an export asks. They start as garbage, so that a read of what was never written shows.
class Block {
 public:
  explicit Block(std::int64_t bytes) : lines_(static_cast<std::size_t>(bytes / 64 + 1)) {
    std::memset(data(), 0xfb, size());
  }
  [[nodiscard]] void* data() { return lines_.data(); }
  [[nodiscard]] std::string contents() { return {static_cast<const char*>(data()), size()}; }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  [[nodiscard]] std::size_t size() const { return lines_.size() * sizeof(Line); }

  std::vector<Line> lines_;
};

/// The export called "model" in `folder`, loaded into this process.
class Compiled {
 public:
  using Tensors = std::vector<tinygrad::AnyTensor>;

  Compiled(const TemporaryFolder& folder, const tinygrad::ExportReport& report,
           const std::string& compiler = "gcc -O1 -march=native")
      : state(report.state_bytes), workspace_bytes_(report.workspace_bytes) {
    static int count = 0;
    const std::string path = folder / ("model" + std::to_string(count++) + ".so");
    output_of(compiler + strict + "-shared -fPIC -Wl,--no-undefined -o " + path + " " + (folder / "model.c") + " -lm");
    library_ = ::dlopen(path.c_str(), RTLD_NOW);
    REQUIRE(library_ != nullptr);
  }

  int load(const char* path) { return function<int(void*, const char*)>("model_load")(state.data(), path); }
  int load(const std::string& path) { return load(path.c_str()); }
  int save(const std::string& path) {
    return function<int(void*, const char*)>("model_save")(state.data(), path.c_str());
  }

  [[nodiscard]] std::string explain(int error) const {
    const char* tensor = nullptr;
    const std::string cause = function<const char*(int, const char**)>("model_error")(error, &tensor);
    return tensor != nullptr ? cause + ": " + tensor : cause;
  }

  /// Returns tensors with the types and shapes of `like`.
  Tensors run(const Tensors& arguments, const Tensors& like) {
    using namespace tinygrad::detail;
    std::vector<std::shared_ptr<const void>> views;
    std::vector<Block> blocks;
    Pointers all{};
    void** next = all.data();
    for (const auto& argument : arguments)
      *next++ = const_cast<void*>(views.emplace_back(host_view(var_of(argument))).get());
    for (const auto& result : like) *next++ = blocks.emplace_back(result.numel() * 8).data();
    Block workspace(workspace_bytes_);
    // The calling conventions in use let a function ignore further arguments.
    std::apply(
        [&](auto... each) {
          function<void(void*, void*, decltype(each)...)>("model_run")(state.data(), workspace.data(), each...);
        },
        all);
    Tensors results;
    for (std::size_t i = 0; i < like.size(); ++i) {
      const Var wanted = var_of(like[i]);
      results.push_back(tensor_of<tinygrad::AnyTensor>(from_host(wanted.dtype(), wanted.shape(), blocks[i].data())));
    }
    return results;
  }

  void check_run(const Tensors& arguments, const Tensors& wanted, Tolerance tolerance = {}, Place place = Place()) {
    const Tensors results = run(arguments, wanted);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      INFO("result ", i);
      check_same(results[i], wanted[i], tolerance, place);
    }
  }

  Block state;

 private:
  using Pointers = std::array<void*, 32>;

  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(::dlsym(library_, name));
  }

  std::int64_t workspace_bytes_;
  void* library_;
};

template <class... Results>
Compiled::Tensors listed(const std::tuple<Results...>& results) {
  return std::apply([](const auto&... each) { return Compiled::Tensors{each...}; }, results);
}

}  // namespace tests
