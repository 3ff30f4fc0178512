// The devices LISTING:0 to LISTING:3, which print each kernel's source on standard error and compute nothing. Linking
// this into a program adds them. It uses only the public interface, so that it builds with any commit.
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <tinygrad/backend.hpp>
#include <vector>

namespace {

using namespace tinygrad::backend;

/// An AVX-512 server, an OpenCL device without warps, an H100 and an Apple GPU.
constexpr Target targets[] = {
    {.vector_bytes = 64, .vector_registers = 32, .has_fma = true, .l2_bytes = 1 << 20, .compute_units = 16},
    {.has_fma = true, .language = Language::opencl, .compute_units = 40},
    {.has_fma = true,
     .language = Language::cuda,
     .compute_units = 132,
     .max_threads = 1024,
     .warp = 32,
     .shared_bytes = 227 << 10,
     .matrix_units = MatrixUnits::mma_sync},
    {.has_fma = true,
     .language = Language::metal,
     .has_double = false,
     .compute_units = 16,
     .warp = 32,
     .matrix_units = MatrixUnits::simdgroup},
};

/// An entry's name says nothing that its body does not.
std::string without_names(const Source& source) {
  std::string text = source.text;
  for (const std::string& name : source.entries) {
    const std::string head = " " + name + "(";
    if (const std::size_t at = text.find(head); at != std::string::npos) text.replace(at, head.size(), " entry(");
  }
  return text;
}

/// Its memory holds nothing, and reads as zeros.
class Listing final : public Runtime {
 public:
  explicit Listing(const Target& chosen) : target_(chosen) {}

  [[nodiscard]] std::string name() const override { return "LISTING"; }
  [[nodiscard]] const Target& target() const override { return target_; }

  void* allocate(std::size_t /*bytes*/) override { return this; }
  void release(void* /*memory*/, std::size_t /*bytes*/) noexcept override {}
  void upload(Address /*to*/, const void* /*from*/, std::size_t /*bytes*/) override {}
  void download(void* to, Address /*from*/, std::size_t bytes) override { std::memset(to, 0, bytes); }
  void copy(Address /*to*/, Address /*from*/, std::size_t /*bytes*/) override {}
  void launch(const Launch& /*launch*/) override {}
  void wait() override {}

  std::vector<Binary> compile(std::span<const Source> sources) override {
    std::vector<Binary> binaries;
    for (const Source& source : sources) {
      std::fprintf(stderr, "// kernel\n%s\n", without_names(source).c_str());
      binaries.push_back({std::vector<Entry>(source.entries.size(), this)});
    }
    return binaries;
  }

 private:
  Target target_;
};

__attribute__((constructor)) void add_listing_backend() {
  register_backend({.name = "LISTING",
                    .list =
                        [] {
                          return std::vector<std::string>{"C", "OpenCL", "CUDA", "Metal"};
                        },
                    .open = [](int index) { return std::make_unique<Listing>(targets[index]); }});
}

}  // namespace
