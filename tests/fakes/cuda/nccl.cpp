// The fake of NCCL. Ranks are processes that each load it, and they exchange data through files in a folder.
// A rank gives its data when the call is made, but takes the result only when something waits for that stream.
#include "tinygrad/dist/nccl.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "serve.hpp"

namespace cuda_fake {
namespace {

using namespace tinygrad::detail;

struct Communicator : Object {
  std::string folder;
  int rank = 0;
  int size = 0;
  int rounds = 0;

  [[nodiscard]] std::string path(int round, int from, int to) const {
    return text_of(folder, '/', round, '-', from, '-', to);
  }

  /// Returns the number of the round.
  int give(std::string_view bytes) {
    for (int to = 0; to < size; ++to) {
      const std::string name = path(rounds, rank, to);
      std::ofstream(name + ".part", std::ios::binary) << bytes;
      std::filesystem::rename(name + ".part", name);
    }
    return rounds++;
  }

  [[nodiscard]] std::string take(int round, int from) const {
    const std::string name = path(round, from, rank);
    for (int naps = 0; !std::filesystem::exists(name); ++naps, ::usleep(1000))
      require(naps < 120'000, "another rank never came");
    std::string bytes = file_contents(name);
    std::filesystem::remove(name);
    return bytes;
  }
};

int nccl_status(int status) { return status == CUDA_SUCCESS ? 0 : nccl_invalid_usage; }

Place place_of(const void* pointer, std::size_t bytes) {
  return driver.place(reinterpret_cast<CudaPointer>(pointer), bytes, false);
}

/// `combine` gets the output, a rank's number and what that rank gave, for each rank in order.
void exchange(void* handle, void* stream_handle, const Place& input, std::size_t input_bytes, const Place& output,
              const std::function<void(unsigned char*, int, const std::string&)>& combine) {
  const std::shared_ptr<Communicator> all = driver.find<Communicator>(handle);
  Stream& stream = *driver.find<Stream>(stream_handle);
  stream.run_until(stream.enqueued);
  const int round = all->give({reinterpret_cast<const char*>(input.on_host()), input_bytes});
  std::memset(input.on_host(), simt::poison, input_bytes);  // All calls that the library makes are in place.
  stream.push([=] {
    for (int from = 0; from < all->size; ++from) combine(output.on_host(), from, all->take(round, from));
  });
}

template <class T>
void add(unsigned char* total, int from, const std::string& terms) {
  for (std::size_t at = 0; at < terms.size(); at += sizeof(T)) {
    T sum = 0;
    T term = 0;
    if (from > 0) std::memcpy(&sum, total + at, sizeof(T));
    std::memcpy(&term, &terms[at], sizeof(T));
    sum += term;
    std::memcpy(total + at, &sum, sizeof(T));
  }
}

struct Summing {
  Summing(int type, int operation) : element_bytes(type == nccl_float64 || type == nccl_uint64 ? 8 : 4) {
    require(operation == nccl_sum && (element_bytes == 8 || type == nccl_float32 || type == nccl_uint32),
            "the fake lacks this");
    if (type == nccl_float32) add_terms = add<float>;
    if (type == nccl_float64) add_terms = add<double>;
    if (type == nccl_uint64) add_terms = add<std::uint64_t>;
  }

  std::size_t element_bytes;
  void (*add_terms)(unsigned char*, int, const std::string&) = add<std::uint32_t>;
};

}  // namespace

FAKE_EXPORT const char* ncclGetErrorString(int /*status*/) { return this_thread.last_reason; }

FAKE_EXPORT int ncclGetUniqueId(NcclId* id) {
  return nccl_status(serve([&] {
    std::snprintf(id->bytes, sizeof id->bytes, "%s/nccl-fake-XXXXXX", std::filesystem::temp_directory_path().c_str());
    require(::mkdtemp(id->bytes) != nullptr, "cannot make a folder");
  }));
}

FAKE_EXPORT int ncclCommInitRank(void** handle, int size, NcclId id, int rank) {
  return nccl_status(serve([&] {
    require(rank >= 0 && rank < size && std::filesystem::is_directory(id.bytes), "not a rank, or not an id");
    auto& all = driver.create<Communicator>(handle);
    all.folder = id.bytes;
    all.rank = rank;
    all.size = size;
    const int round = all.give(text_of(&Driver::current() - driver.contexts));
    std::set<std::string> devices;
    for (int from = 0; from < size; ++from) devices.insert(all.take(round, from));
    require(std::ssize(devices) == size, "duplicate GPU");
  }));
}

FAKE_EXPORT int ncclCommDestroy(void* handle) {
  return nccl_status(serve([&] {
    ::rmdir(driver.find<Communicator>(handle)->folder.c_str());  // The last rank finds it empty.
    driver.destroy<Communicator>(handle);
  }));
}

FAKE_EXPORT int ncclCommAbort(void* handle) { return ncclCommDestroy(handle); }

FAKE_EXPORT int ncclAllReduce(const void* input, void* output, std::size_t count, int type, int operation, void* all,
                              void* stream) {
  return nccl_status(serve([&] {
    const Summing summing(type, operation);
    const std::size_t bytes = count * summing.element_bytes;
    exchange(all, stream, place_of(input, bytes), bytes, place_of(output, bytes), summing.add_terms);
  }));
}

FAKE_EXPORT int ncclReduceScatter(const void* input, void* output, std::size_t count, int type, int operation,
                                  void* handle, void* stream) {
  return nccl_status(serve([&] {
    const Communicator& all = *driver.find<Communicator>(handle);
    const Summing summing(type, operation);
    const std::size_t part = count * summing.element_bytes;
    const std::size_t start = part * static_cast<std::size_t>(all.rank);
    const std::size_t bytes = part * static_cast<std::size_t>(all.size);
    require(output == static_cast<const char*>(input) + start, "in place, a rank's part lies at its rank");
    exchange(handle, stream, place_of(input, bytes), bytes, place_of(output, part),
             [=](unsigned char* to, int from, const std::string& terms) {
               summing.add_terms(to, from, terms.substr(start, part));
             });
  }));
}

FAKE_EXPORT int ncclBroadcast(const void* input, void* output, std::size_t count, int type, int root, void* all,
                              void* stream) {
  return nccl_status(serve([&] {
    require(type == nccl_uint8, "the fake lacks this");
    exchange(all, stream, place_of(input, count), count, place_of(output, count),
             [root](unsigned char* to, int from, const std::string& bytes) {
               if (from == root) std::copy(bytes.begin(), bytes.end(), to);
             });
  }));
}

FAKE_EXPORT int ncclAllGather(const void* input, void* output, std::size_t count, int type, void* handle,
                              void* stream) {
  return nccl_status(serve([&] {
    const Communicator& all = *driver.find<Communicator>(handle);
    require(type == nccl_uint8, "the fake lacks this");
    require(input == static_cast<char*>(output) + count * static_cast<std::size_t>(all.rank),
            "in place, a rank's part lies at its rank");
    exchange(handle, stream, place_of(input, count), count,
             place_of(output, count * static_cast<std::size_t>(all.size)),
             [count](unsigned char* to, int from, const std::string& bytes) {
               std::copy(bytes.begin(), bytes.end(), to + count * static_cast<std::size_t>(from));
             });
  }));
}

TINYGRAD_NCCL_FUNCTIONS(FAKE_CHECK_TYPE)

}  // namespace cuda_fake
