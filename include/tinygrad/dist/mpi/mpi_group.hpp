// Collectives over MPI: in place for host memory, through NCCL for CUDA, and through a copy for any other device.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tinygrad/dist/mpi/agreement.hpp"
#include "tinygrad/dist/mpi/job_queue.hpp"
#include "tinygrad/dist/nccl.hpp"
#include "tinygrad/runtime/group.hpp"

namespace tinygrad::detail {

class MpiGroup final : public Group {
 public:
  explicit MpiGroup(MpiSession& session) : session_(session), agreement_(session) {}

  ~MpiGroup() override {
    if (!MpiSession::is_usable()) return;
    const bool is_failing = std::uncaught_exceptions() > exceptions_before_;
    try {
      agreement_.leave(is_failing);
    } catch (const Error&) {
      session_.abandon();
    }
    for (auto& [device, nccl] : nccl_) nccl->close(is_failing);
  }

  [[nodiscard]] Ranks ranks() const override { return session_.ranks(); }

  std::unique_ptr<Exchange> start(const Collective& collective, Device& device, Address buffer,
                                  bool overlaps) override {
    auto* const gpu = uses_nccl_ ? dynamic_cast<CudaDevice*>(&device) : nullptr;
    if (gpu == nullptr)
      return std::make_unique<HostExchange>(*this, collective, device, buffer, overlaps && session_.allows_threads());
    std::unique_ptr<Exchange> started;
    const auto work = [&] {
      agreement_.require(intent_of(collective, "NCCL"), eagerness);
      started = nccl_for(*gpu).start(collective, buffer);
    };
    if (const std::exception_ptr failure = jobs_.await(*jobs_.add(work, false))) std::rethrow_exception(failure);
    return started;
  }

 private:
  /// How long a thread with nothing else to do spins before it naps.
  static constexpr std::chrono::microseconds eagerness{2000};

  class HostExchange final : public Exchange {
   public:
    HostExchange(MpiGroup& group, const Collective& collective, Device& device, Address buffer, bool in_background)
        : jobs_(group.jobs_), device_(device), buffer_(buffer) {
      char* data = static_cast<char*>(buffer.memory) + buffer.offset;
      if (device.name() != "CPU") {
        copy_.resize(static_cast<std::size_t>(collective.bytes()));
        device.download(data = copy_.data(), buffer, copy_.size());
      }
      job_ = jobs_.add([&group, &collective, data, in_background] { group.run(collective, data, in_background); },
                       in_background);
    }

    ~HostExchange() override { jobs_.await(*job_); }

    void finish() override {
      if (const std::exception_ptr failure = jobs_.await(*job_)) std::rethrow_exception(failure);
      if (!copy_.empty()) device_.upload(buffer_, copy_.data(), copy_.size());
    }

   private:
    JobQueue& jobs_;
    Device& device_;
    Address buffer_;
    std::vector<char> copy_;
    std::shared_ptr<JobQueue::Job> job_;
  };

  static std::string intent_of(const Collective& collective, std::string_view route) {
    return text_of(collective.purpose, "\n", collective.elements, " of ", collective.dtype, " in ", collective.name(),
                   collective.kind == Collective::Kind::broadcast ? text_of(" from rank ", collective.root) : "",
                   " through ", route);
  }

  static MPI_Datatype mpi_type(DType dtype) {
    switch (dtype) {
      case DType::f32: return MPI_FLOAT;
      case DType::f64: return MPI_DOUBLE;
      default: return bytes_of(dtype) == 4 ? MPI_UINT32_T : MPI_UINT64_T;  // which wrap, with or without a sign
    }
  }

  void run(const Collective& collective, char* data, bool in_background) {
    const std::chrono::microseconds spin = in_background ? std::chrono::microseconds(0) : eagerness;
    agreement_.require(intent_of(collective, "host memory"), spin);
    // MPI counts in `int`.
    constexpr i64 most_bytes = i64{1} << 30;
    const auto in_pieces = [&](char* start, i64 bytes, const auto& begin) {
      for (i64 done = 0; done < bytes; done += most_bytes) {
        MPI_Request request = MPI_REQUEST_NULL;
        check_mpi(begin(start + done, static_cast<int>(std::min(bytes - done, most_bytes)), &request),
                  collective.name());
        await_request(request, spin);
      }
    };
    MPI_Comm all = session_.communicator();
    const auto from = [all](int root) {
      return [=](char* piece, int bytes, MPI_Request* request) {
        return MPI_Ibcast(piece, bytes, MPI_BYTE, root, all, request);
      };
    };
    const i64 part = collective.bytes() / ranks().count;
    const bool fits = collective.bytes() <= most_bytes;
    // A scatter cannot go in pieces, but the whole sum holds each rank's part too.
    if (collective.kind == Collective::Kind::all_reduce ||
        (collective.kind == Collective::Kind::reduce_scatter && !fits)) {
      in_pieces(data, collective.bytes(), [&](char* piece, int bytes, MPI_Request* request) {
        return MPI_Iallreduce(MPI_IN_PLACE, piece, bytes / bytes_of(collective.dtype), mpi_type(collective.dtype),
                              MPI_SUM, all, request);
      });
    } else if (collective.kind == Collective::Kind::broadcast) {
      in_pieces(data, collective.bytes(), from(collective.root));
    } else if (collective.kind == Collective::Kind::reduce_scatter) {
      in_pieces(data, part, [&](char* whole, int bytes, MPI_Request* request) {
        return MPI_Ireduce_scatter_block(MPI_IN_PLACE, whole, bytes / bytes_of(collective.dtype),
                                         mpi_type(collective.dtype), MPI_SUM, all, request);
      });
      std::memmove(data + ranks().own * part, data, static_cast<std::size_t>(part));  // MPI leaves it at the start.
    } else if (fits) {
      in_pieces(data, part, [&](char* whole, int bytes, MPI_Request* request) {
        return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, whole, bytes, MPI_BYTE, all, request);
      });
    } else {
      for (int root = 0; root < ranks().count; ++root) in_pieces(data + root * part, part, from(root));
    }
  }

  NcclCommunicator& nccl_for(CudaDevice& gpu) {
    if (const auto known = nccl_.find(&gpu); known != nccl_.end()) return *known->second;
    const auto share = [this](NcclId& id) {
      check_mpi(MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, session_.communicator()), "MPI_Bcast");
    };
    return *nccl_.emplace(&gpu, std::make_unique<NcclCommunicator>(gpu.context(), ranks(), nccl_path_, share))
                .first->second;
  }

  MpiSession& session_;
  Agreement agreement_;
  const int exceptions_before_ = std::uncaught_exceptions();
  const std::string nccl_path_ = environment_text("TINYGRAD_NCCL_LIBRARY", "libnccl.so.2");
  const bool uses_nccl_ = nccl_path_ != "0";
  std::map<const CudaDevice*, std::unique_ptr<NcclCommunicator>> nccl_;
  JobQueue jobs_;
};

}  // namespace tinygrad::detail
