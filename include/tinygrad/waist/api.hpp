// The narrow waist: all that tensors and layers know of the engine. engine.hpp defines it, inline or in one library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tinygrad/base/collective.hpp"
#include "tinygrad/graph/value.hpp"
#include "tinygrad/io/array.hpp"

namespace tinygrad {

/// Totals over all threads since the last `reset_counters()`. Replays count.
struct Counters {
  std::int64_t kernels = 0;      ///< run
  std::int64_t flops = 0;        ///< estimated
  std::int64_t bytes = 0;        ///< estimated, read and written
  std::int64_t memory_used = 0;  ///< bytes in live buffers; not reset
  std::int64_t memory_peak = 0;  ///< the sum of each device's peak
  std::int64_t compiles = 0;     ///< kernels new to this process, whether built or found in the disk cache
  std::int64_t tensors = 0;      ///< live ones; not reset
};

struct DeviceInfo {
  std::string name;  ///< as `Device::get` takes it
  std::string description;
};

/// Where an export keeps the values that its state starts from.
enum class Weights : std::uint8_t {
  file,      ///< in NAME.safetensors
  embedded,  ///< in the source, which then touches no file
  none,      ///< nowhere, so none is computed; the export can still load and save
};

struct ExportReport {
  std::int64_t calls = 0;            ///< of kernels, in one step
  std::int64_t functions = 0;        ///< distinct kernels
  std::int64_t buffers = 0;          ///< arguments, results, tensors of the state, and temporaries
  std::vector<std::string> unused;   ///< the named tensors that the step never uses
  std::int64_t bytes_unplanned = 0;  ///< of state and workspace, if each buffer had its own memory
  std::int64_t bytes_planned = 0;    ///< with temporaries sharing theirs
  std::int64_t state_bytes = 0;
  std::int64_t workspace_bytes = 0;
  std::vector<std::string> listing;  ///< each call with its buffers, as the source has it
};

TINYGRAD_API Counters counters();
TINYGRAD_API void reset_counters();

/// Restarts this thread's random numbers.
TINYGRAD_API void manual_seed(std::uint64_t seed);

namespace detail {

using Cells = Vector<Ref<Cell>>;

// Data. Host memory is row-major, and has no padding.
TINYGRAD_API const Placement* default_device();
TINYGRAD_API Var from_host(DType dtype, const Ints& shape, const void* data,
                           const Placement* device = default_device());
/// `extents` has bounded ones, and `data` has the shape `real`.
TINYGRAD_API Var bounded_from_host(DType dtype, const Ints& extents, const Ints& real, const void* data);
/// Without a copy. `unchanging` promises that the memory stays as it is for as long as `owner` lives.
TINYGRAD_API Var wrap_host(DType dtype, const Ints& shape, const void* data, std::shared_ptr<const void> owner,
                           bool unchanging);
/// Zeros. On a CPU each page of them takes memory only once it is written.
TINYGRAD_API Var zeros_on_demand(DType dtype, const Ints& shape);
TINYGRAD_API void to_host(const Var& x, void* data);
/// The value of `x` in host memory, without a copy where it already lies there in row-major order.
TINYGRAD_API std::shared_ptr<const void> host_view(const Var& x);
/// The same for another library, which might write to it: a copy if it is a file's, or another tensor's too.
TINYGRAD_API std::shared_ptr<const void> lent_view(const Var& x);
TINYGRAD_API std::string to_text(const Var& x);
TINYGRAD_API void realize(const Vector<Var>& values);

// Cells. While `jit` records, these act on stand-ins.
TINYGRAD_API Ref<Cell> make_cell(const Var& content);
TINYGRAD_API Var read(const Ref<Cell>& cell);
TINYGRAD_API void assign(const Ref<Cell>& cell, const Var& content);
/// A narrow gradient that is scaled down would vanish, so its cell keeps the float32 `content` too, until it changes.
TINYGRAD_API void assign_rounded(const Ref<Cell>& cell, const Var& content);
TINYGRAD_API Var read_unrounded(const Ref<Cell>& cell);
struct Replacement {
  Ref<Cell> cell;
  Var content;
  bool requires_grad = false;
};
using Replacements = Vector<Replacement>;
/// Gives each cell a weight of any type and shape. One that changes either loses its gradient.
TINYGRAD_API void replace_contents(const Replacements& replacements);
TINYGRAD_API void set_requires_grad(const Ref<Cell>& cell, bool wanted);
TINYGRAD_API bool requires_grad(const Ref<Cell>& cell);
TINYGRAD_API Ref<Cell> gradient_cell(const Ref<Cell>& cell);
TINYGRAD_API bool has_gradient(const Ref<Cell>& cell);
TINYGRAD_API void zero_gradient(const Ref<Cell>& cell);
/// For an export, which names `cell` by its role and after its `owner`, if it has one.
TINYGRAD_API void note_role(const Ref<Cell>& cell, std::string role, const Ref<Cell>& owner = {});

// Gradients.
TINYGRAD_API void backward(const Var& loss);
TINYGRAD_API Vector<Var> gradients_of(const Var& loss, const Vector<Var>& sources);

/// A uint64 scalar that no other draw gets.
TINYGRAD_API Var next_random_key();
TINYGRAD_API Ref<Cell> random_state_cell();

/// With TINYGRAD_CHECK=1, throws `message` unless all of `conditions` are true; in a recording, at each replay.
TINYGRAD_API void check_all(const Var& conditions, const char* message);
/// Likewise unless all `indices` lie in [low, high).
TINYGRAD_API void check_indices(const char* operation, const Var& indices, i64 low, i64 high);
/// Likewise if `result` has a NaN and none of `operands` does. `role` is "" or such as "the gradient of ".
TINYGRAD_API void check_for_new_nan(const char* role, const char* operation, const Var& result,
                                    Span<const Var> operands);

// Settings.
TINYGRAD_API const Settings& settings_in_force();
TINYGRAD_API void show_notices();

// Replay. One RecordingCache serves one callable.
class RecordingCache;
using TracedCall = Closure<Cells(const Cells&)>;
/// Replays keep a packed copy of weights of up to `most_packed_bytes`. A larger model is not worth holding twice.
TINYGRAD_API Ref<RecordingCache> make_recording_cache(i64 most_packed_bytes = i64{128} << 20);
TINYGRAD_API Cells call_recorded(RecordingCache& recordings, const Cells& arguments, const TracedCall& callable);

// Export and drawing.
struct NamedCell {
  std::string name;
  Ref<Cell> cell;
};
struct ExportRequest {
  std::string path;
  Vector<NamedCell> names;
  std::string target;
  Weights weights;
  bool timing;
  bool main;
  int threads;
  bool prepare;
};
TINYGRAD_API ExportReport export_recorded(const ExportRequest& request, const Cells& arguments,
                                          const TracedCall& callable);
TINYGRAD_API std::string draw_recorded(const Vector<NamedCell>& names, const Cells& arguments,
                                       const TracedCall& callable);

// Profiles. One collects until its last owner lets go.
class Timings;
TINYGRAD_API std::shared_ptr<Timings> start_timings();
TINYGRAD_API std::string timings_table(const Timings& timings);
TINYGRAD_API void save_trace(const Timings& timings, const std::string& path);

// Devices.
struct Backend;
TINYGRAD_API void add_backend(const Backend& backend);
TINYGRAD_API std::vector<DeviceInfo> list_devices();
TINYGRAD_API const Placement* find_device(const std::string& name);
TINYGRAD_API void set_default_device(const Placement& device);
TINYGRAD_API void synchronize(const Placement& device);
/// Gradients flow back. With a null `device`, the result has none of its own.
TINYGRAD_API Var to_device(const Var& x, const Placement* device);
/// Moves the tensor that all its handles see, with its gradient.
TINYGRAD_API void move_cell(const Ref<Cell>& cell, const Placement& device);

// Several processes.
class Group;
TINYGRAD_API Ranks ranks();
TINYGRAD_API void join_group(Group* group);
/// Sets the CPU's threads, unless the environment does, and makes a default GPU this rank's own.
TINYGRAD_API void take_share_of_host(int threads, int local_rank);
TINYGRAD_API const Placement* device_for_rank(const std::string& backend, int local_rank);
/// Of `parts` joined along axis 0, and without a gradient. Outside a recording it is done when this returns.
TINYGRAD_API Var exchange(const Collective& collective, const Vector<Var>& parts, bool is_urgent = false);

// Files. One function for each format, so that a header-only program builds only the parsers that it uses.
TINYGRAD_API io::Contents read_safetensors_file(const std::string& path);
TINYGRAD_API io::Contents map_safetensors_file(const std::string& path);
TINYGRAD_API io::Contents read_torch_file(const std::string& path);
TINYGRAD_API io::Contents read_npz_file(const std::string& path);
TINYGRAD_API io::Array read_npy_file(const std::string& path);
TINYGRAD_API void write_safetensors_file(const std::string& path, Span<const io::Array> arrays);
TINYGRAD_API void write_npy_file(const std::string& path, const io::Array& array);
/// A line on stderr about data that a load passed over.
TINYGRAD_API void warn(const std::string& line);

}  // namespace detail
}  // namespace tinygrad
