// A backend in user code: it builds the generated C into a shared library with `cc`, and runs tasks one by one.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <tinygrad/backend.hpp>

using namespace tinygrad;
using namespace tinygrad::backend;

namespace {

void* load_as_library(const std::string& text) {
  std::string folder = std::filesystem::temp_directory_path() / "backend-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) throw Error("SERIAL: cannot create " + folder);
  const std::string source = folder + "/kernel.c";
  const std::string library = folder + "/kernel.so";
  std::ofstream(source) << text;

  const char* command[] = {
      "cc",  "-O2",  "-march=native", "-fno-strict-aliasing", "-shared", "-fPIC", source.c_str(), "-o", library.c_str(),
      "-lm", nullptr};
  pid_t child = 0;
  if (::posix_spawnp(&child, "cc", nullptr, nullptr, const_cast<char**>(command), environ) == 0)
    ::waitpid(child, nullptr, 0);
  void* const handle = ::dlopen(library.c_str(), RTLD_NOW);
  std::filesystem::remove_all(folder);
  if (handle == nullptr) throw Error("SERIAL: cc did not build this kernel:\n" + text);
  return handle;
}

class Serial final : public Runtime {
 public:
  [[nodiscard]] std::string name() const override { return "SERIAL"; }
  [[nodiscard]] const Target& target() const override { return target_; }

  void* allocate(std::size_t bytes) override { return std::aligned_alloc(64, bytes / 64 * 64 + 64); }
  void release(void* memory, std::size_t /*bytes*/) noexcept override { std::free(memory); }

  void upload(Address to, const void* from, std::size_t bytes) override { std::memcpy(pointer(to), from, bytes); }
  void download(void* to, Address from, std::size_t bytes) override { std::memcpy(to, pointer(from), bytes); }
  void copy(Address to, Address from, std::size_t bytes) override { std::memcpy(pointer(to), pointer(from), bytes); }

  std::vector<Binary> compile(std::span<const Source> sources) override {
    std::vector<Binary> binaries;
    for (const Source& source : sources) {
      void* const library = load_as_library(source.text);
      Binary& binary = binaries.emplace_back();
      for (const std::string& entry : source.entries) binary.entries.push_back(::dlsym(library, entry.c_str()));
    }
    return binaries;
  }

  void launch(const Launch& launch) override {
    using Function = void(void* const* arguments, std::int64_t task, void* scratch);
    auto* const function = reinterpret_cast<Function*>(const_cast<void*>(launch.entry));
    std::vector<void*> arguments;
    for (const Address& argument : launch.arguments) arguments.push_back(pointer(argument));
    const std::unique_ptr<void, void (*)(void*)> scratch(allocate(launch.scratch_bytes), std::free);
    if (!scratch) throw Error("SERIAL: out of memory");
    for (std::int64_t task = 0; task < launch.tasks; ++task) function(arguments.data(), task, scratch.get());
  }

  void wait() override {}

 private:
  static void* pointer(Address address) { return static_cast<char*>(address.memory) + address.offset; }

  Target target_;  // The default asks for C with vectors of 16 bytes.
};

}  // namespace

int main() try {
  register_backend({.name = "SERIAL",
                    .list = [] { return std::vector<std::string>{"one core, through cc"}; },
                    .open = [](int /*index*/) { return std::make_unique<Serial>(); }});
  for (const DeviceInfo& device : Device::list()) std::cout << device.name << ": " << device.description << '\n';

  const Tensor x = Tensor<float, 2, 2>{{1, 2}, {3, 4}}.to(Device::get("SERIAL"));
  const Tensor total = x.matmul(x).sum();
  std::cout << "on " << total.device().name() << ": " << total.item() << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
