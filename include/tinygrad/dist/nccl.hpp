// Collectives on CUDA buffers through NCCL, on a stream of their own so that they overlap kernels.
// Its prototypes are declared by hand, as in cuda_api.hpp, and a test compares them with nccl.h.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "tinygrad/runtime/cuda/cuda_device.hpp"
#include "tinygrad/runtime/group.hpp"

namespace tinygrad::detail {

/// ncclUniqueId.
struct NcclId {
  char bytes[128];
};

/// X(our name, the name in nccl.h, value)
#define TINYGRAD_NCCL_CONSTANTS(X)           \
  X(nccl_invalid_usage, ncclInvalidUsage, 5) \
  X(nccl_sum, ncclSum, 0)                    \
  X(nccl_uint8, ncclUint8, 1)                \
  X(nccl_uint32, ncclUint32, 3)              \
  X(nccl_uint64, ncclUint64, 5)              \
  X(nccl_float32, ncclFloat32, 7)            \
  X(nccl_float64, ncclFloat64, 8)

#define TINYGRAD_NCCL_CONSTANT(name, original, value) inline constexpr int name = value;
TINYGRAD_NCCL_CONSTANTS(TINYGRAD_NCCL_CONSTANT)
#undef TINYGRAD_NCCL_CONSTANT

/// X(our name, symbol, parameters...). Each returns a status.
#define TINYGRAD_NCCL_FUNCTIONS(X)                                                              \
  X(make_id, ncclGetUniqueId, NcclId*)                                                          \
  X(join, ncclCommInitRank, void**, int, NcclId, int)                                           \
  X(destroy, ncclCommDestroy, void*)                                                            \
  X(abort, ncclCommAbort, void*)                                                                \
  X(all_reduce, ncclAllReduce, const void*, void*, std::size_t, int, int, void*, void*)         \
  X(reduce_scatter, ncclReduceScatter, const void*, void*, std::size_t, int, int, void*, void*) \
  X(broadcast, ncclBroadcast, const void*, void*, std::size_t, int, int, void*, void*)          \
  X(all_gather, ncclAllGather, const void*, void*, std::size_t, int, void*, void*)

/// ncclGetErrorString.
using NcclErrorText = const char*(int);

class Nccl final : public CudaLibrary {
 public:
  Nccl(const std::string& owner, const std::string& path)
      : CudaLibrary(owner, {path},
                    "cannot load NCCL. Install it, or set TINYGRAD_NCCL_LIBRARY to its path, or to 0 to go through "
                    "host memory.") {}

  [[nodiscard]] std::string explain(int status) const override {
    return text_of(file().find<NcclErrorText>("ncclGetErrorString")(status),
                   status == nccl_invalid_usage ? ". Ranks that share a GPU need TINYGRAD_NCCL_LIBRARY=0" : "");
  }

  TINYGRAD_NCCL_FUNCTIONS(TINYGRAD_CUDA_MEMBER)
};

class NcclCommunicator {
 public:
  /// All ranks make theirs together. `share` gives each the id that rank 0 has.
  NcclCommunicator(const CudaContext& context, Ranks ranks, const std::string& path,
                   const std::function<void(NcclId&)>& share)
      : context_(context), nccl_(context.driver.owner(), path), ranks_(ranks) {
    const CudaContext::Scope scope(context);
    stream_ = context.create(driver_.create_stream, driver_.destroy_stream, unsigned{cuda_non_blocking});
    NcclId id = {};
    if (ranks.own == 0) nccl_.make_id(&id);
    share(id);
    nccl_.join(&communicator_, ranks.count, id, ranks.own);
  }

  /// A rank that `is_failing` does not wait for collectives that may never complete.
  void close(bool is_failing) noexcept {
    if (!is_failing) context_.clean_up(driver_.await_stream, stream_.get());
    context_.clean_up(is_failing ? nccl_.abort : nccl_.destroy, communicator_);
  }

  std::unique_ptr<Exchange> start(const Collective& collective, Address buffer) {
    const CudaContext::Scope scope(context_);
    auto started = std::make_unique<Started>(context_);
    driver_.record_event(started->event.get(), context_.stream());
    driver_.stream_awaits_event(stream_.get(), started->event.get(), 0);

    char* const data = reinterpret_cast<char*>(cuda_pointer(buffer));  // NOLINT(performance-no-int-to-ptr)
    const auto bytes = static_cast<std::size_t>(collective.bytes());
    const std::size_t part = bytes / static_cast<std::size_t>(ranks_.count);
    char* const own_part = data + part * static_cast<std::size_t>(ranks_.own);
    if (collective.kind == Collective::Kind::all_reduce) {
      nccl_.all_reduce(data, data, static_cast<std::size_t>(collective.elements), type_of(collective.dtype), nccl_sum,
                       communicator_, stream_.get());
    } else if (collective.kind == Collective::Kind::broadcast) {
      nccl_.broadcast(data, data, bytes, nccl_uint8, collective.root, communicator_, stream_.get());
    } else if (collective.kind == Collective::Kind::reduce_scatter) {
      nccl_.reduce_scatter(data, own_part, static_cast<std::size_t>(collective.elements / ranks_.count),
                           type_of(collective.dtype), nccl_sum, communicator_, stream_.get());
    } else {
      nccl_.all_gather(own_part, data, part, nccl_uint8, communicator_, stream_.get());
    }
    driver_.record_event(started->event.get(), stream_.get());
    return started;
  }

 private:
  struct Started final : Exchange {
    explicit Started(const CudaContext& owner) : context(owner), event(owner.create_event(cuda_untimed_event)) {}

    ~Started() override {
      if (!is_finished) context.clean_up(context.driver.await_event, event.get());
    }

    void finish() override {
      const CudaContext::Scope scope(context);
      context.driver.stream_awaits_event(context.stream(), event.get(), 0);
      is_finished = true;
    }

    const CudaContext& context;
    CudaContext::Object event;
    bool is_finished = false;
  };

  static int type_of(DType dtype) {
    if (is_float(dtype)) return dtype == DType::f32 ? nccl_float32 : nccl_float64;
    return bytes_of(dtype) == 4 ? nccl_uint32 : nccl_uint64;
  }

  const CudaContext& context_;
  const CudaDriver& driver_ = context_.driver;
  const Nccl nccl_;
  const Ranks ranks_;
  CudaContext::Object stream_;
  void* communicator_ = nullptr;
};

}  // namespace tinygrad::detail
