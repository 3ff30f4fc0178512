// A program that closes its plugins while threads and tensors still need their code. A failure here is a crash.
#include <dlfcn.h>
#include <doctest/doctest.h>

#include <cstddef>
#include <filesystem>
#include <iterator>
#include <string>
#include <thread>
#include <tinygrad.hpp>
#include <vector>

namespace {

using Triple = tinygrad::Tensor<float, 3>;

class Plugin {
 public:
  explicit Plugin(const char* path) : handle_(::dlopen(path, RTLD_NOW)) {
    REQUIRE_MESSAGE(handle_ != nullptr, std::string(::dlerror()));
  }
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin() { ::dlclose(handle_); }

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(::dlsym(handle_, name));
  }

 private:
  void* handle_;
};

std::ptrdiff_t running_threads() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

}  // namespace

TEST_CASE("the program starts with no error of the dynamic loader") { CHECK(::dlerror() == nullptr); }

TEST_CASE("a plugin can be closed under its workers, and starts no others when it is opened again") {
  const std::ptrdiff_t threads_before = running_threads();
  for (int round = 0; round < 20; ++round) {
    const Plugin plugin(PLUGIN_WITH_ENGINE);
    // The C library holds on to a plugin while a thread that has its thread-local objects lives.
    std::thread([&] { CHECK(plugin.find<float()>("plugin_work")() == 200 * 200 * 200); }).join();
  }
  const std::ptrdiff_t workers = running_threads() - threads_before;
  CHECK(workers >= 2);
  CHECK(workers <= 3);  // A thread that has just been joined may still be listed.
}

TEST_CASE("a tensor outlives the plugin that made it") {
  const Triple x = Triple{1, 2, 3}.requires_grad();
  Triple square;
  Plugin(PLUGIN_WITHOUT_ENGINE).find<void(const Triple&, Triple&)>("plugin_square")(x, square);
  square.sum().backward();
  CHECK(square.to_vector() == std::vector<float>{1, 4, 9});
  CHECK(x.grad().to_vector() == std::vector<float>{2, 4, 6});
}
