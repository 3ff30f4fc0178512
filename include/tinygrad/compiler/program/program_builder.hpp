// From a schedule to a Program: which kernel each call runs, on what, and where each buffer lies.
#pragma once

#include <algorithm>
#include <utility>

#include "tinygrad/compiler/program/generate.hpp"
#include "tinygrad/compiler/program/program.hpp"
#include "tinygrad/compiler/schedule/memory.hpp"
#include "tinygrad/compiler/schedule/schedule.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

using IsolatedKernels = StableVector<IsolatedKernel>;

/// Is given the distinct kernels of a program, in the order of their first use, and returns one for each.
using KernelGenerator = FunctionRef<GeneratedKernels(const IsolatedKernels&)>;

class ProgramBuilder {
 public:
  ProgramBuilder(const Computation& computation, const CompileOptions& options, Span<const InputLayout> inputs)
      : alignment_(options.target.is_gpu() ? access_bytes : 1),
        // The pool of memory rounds sizes up by as much as a sixteenth.
        largest_arena_(options.target.largest_buffer > 0 ? options.target.largest_buffer / 8 * 7 : INT64_MAX),
        schedule_(make_schedule(computation, options, inputs)) {
    program_.inputs = inputs.size();
    program_.origins = std::move(schedule_.origins);
    for (const Node buffer : schedule_.buffers) {
      const bool is_input = buffer_id(buffer) < program_.inputs;
      add_buffer(buffer.dtype(), buffer_bytes(buffer), is_input ? buffer_id(buffer) : unplaced);
    }
    for (int i = 0; i < computation.outputs.size(); ++i) {
      const StoredTensor& output = schedule_.outputs[i];
      const int slot = computation.outputs[i].discarded ? -1 : slot_for_result(output.buffer);
      program_.results.push_back({slot, output.order, buffer_id(output.buffer)});
    }
  }

  Program build(KernelGenerator generate_kernels) && {
    Vector<Call> calls;
    for (const Kernel& kernel : schedule_.kernels) calls.push_back(isolate(kernel));
    program_.kernels = generate_kernels(distinct_);
    ensure(program_.kernels.size() == distinct_.size(), "each kernel is generated");

    Vector<Call> each_run;
    const Chain* chain = schedule_.chains.begin();
    for (int i = 0; i < calls.size(); ++i) {
      const Kernel& kernel = schedule_.kernels[i];
      complete(calls[i], kernel, each_run);
      if (kernel.invariance == Invariance::all) note_recipes(calls[i]);
      if (chain == schedule_.chains.end() || i < chain->first) {
        (kernel.invariance == Invariance::all ? program_.calls : each_run).push_back(std::move(calls[i]));
      } else if (i + 1 == chain->first + chain->count) {
        append_bands(each_run, Span<Call>(calls).from(chain->first).first(chain->count), chain->bands);
        ++chain;
      }
    }
    program_.preparation_count = program_.calls.size();
    append_with_overlap(each_run);
    place_temporaries();
    return std::move(program_);
  }

 private:
  using Call = Program::Call;
  using Location = Program::Location;

  /// The slot of a temporary, until memory is planned.
  static constexpr int unplaced = -1;

  int add_buffer(DType dtype, i64 bytes, int slot = unplaced) {
    const int id = program_.buffers.size();
    program_.buffers.push_back({dtype, bytes, {slot, 0, id}});
    return id;
  }

  /// For a buffer that each run takes anew.
  int add_slot(i64 bytes) {
    program_.new_buffer_bytes.push_back(bytes);
    return program_.numbers_slot() + program_.new_buffer_bytes.size();
  }

  int slot_for_result(Node buffer) {
    Program::Storage& storage = program_.buffers[buffer_id(buffer)];
    if (storage.start.slot == unplaced) storage.start.slot = add_slot(storage.bytes);
    return storage.start.slot;
  }

  [[nodiscard]] Location location_in(int buffer, i64 offset = 0) const {
    const Location& start = program_.buffers[buffer].start;
    return {start.slot, start.offset + offset, buffer};
  }

  Location add_numbers(const Vector<i64>& positions) {
    constexpr i64 word_bytes = sizeof(u64);
    while (program_.numbers.size() * word_bytes % alignment_ != 0) program_.numbers.push_back(positions[0]);
    const Location start{program_.numbers_slot(), program_.numbers.size() * word_bytes};
    program_.numbers.append(positions);
    return start;
  }

  /// A call with its tensors and numbers. Its kernel joins the distinct ones if it is new.
  Call isolate(const Kernel& kernel) {
    const IsolatedKernel& isolated = distinct_.emplace_back(kernel, alignment_);
    const auto [position, is_new] = positions_.insert(isolated.key);
    if (is_new) position = distinct_.size() - 1;
    Call call{
        kernel.form == Form::collective ? CallKind::exchange : CallKind::whole_kernel, position, {}, kernel.group};
    for (const auto [buffer, offset] : isolated.buffers) {
      Location& argument = call.arguments.push_back(location_in(buffer_id(buffer), offset));
      if (buffer != schedule_.buffers[buffer_id(buffer)]) argument.band_bytes = buffer_bytes(buffer);
    }
    if (!isolated.numbers.empty()) call.arguments.push_back(add_numbers(isolated.numbers));
    if (!is_new) distinct_.pop_back();
    return call;
  }

  static void append_bands(Vector<Call>& calls, Span<Call> chain, i64 bands) {
    for (i64 band = 0; band < bands; ++band) {
      for (Call& call : chain) {
        calls.push_back(call);
        for (Location& argument : call.arguments) argument.offset += argument.band_bytes;
      }
    }
  }

  /// Adds what is known only once the kernel is tiled.
  void complete(Call& call, const Kernel& kernel, Vector<Call>& each_run) {
    const GeneratedKernel& generated = program_.kernel_of(call);
    program_.scratch_bytes = std::max(program_.scratch_bytes, generated.scratch_bytes);
    if (const GeneratedKernel::Argument* workspace = generated.workspace()) {
      if (kernel.packs_b_apart()) {
        split_off_packing(call, kernel, kernel.invariance == Invariance::operand_b ? program_.calls : each_run);
      } else {
        call.arguments.push_back(location_in(add_buffer(workspace->dtype, workspace->bytes)));
      }
    }
    for (const Node buffer : kernel.written()) {
      if (buffer_id(buffer) < program_.inputs) program_.overwritten_inputs.push_back(buffer_id(buffer));
    }
  }

  /// Appends the packing of B to `calls`, unless an earlier product has packed it alike. Each half is passed the
  /// workspace in place of the arguments that only the other uses, so that those need not be alive for it.
  void split_off_packing(Call& product, const Kernel& kernel, Vector<Call>& calls) {
    const GeneratedKernel& generated = program_.kernel_of(product);
    Vector<i64> key{kernel.shared_b};
    key.append(generated.workspace_format);
    const auto [buffer, is_new] = packed_.insert(key);
    const bool packs = is_new || kernel.shared_b < 0;
    if (packs) buffer = add_buffer(generated.workspace()->dtype, generated.workspace()->bytes);
    const Location workspace = location_in(buffer);
    product.arguments.push_back(workspace);

    const IsolatedKernel& isolated = distinct_[product.kernel];
    const Matmul matmul = as_matmul(isolated.kernel).value();
    if (packs) {
      Call& packing = calls.push_back({CallKind::pack_weights, product.kernel, product.arguments, product.origin});
      for (int i = 0; i < isolated.arguments.size(); ++i) {
        if (!reachable({matmul.b}).contains(isolated.arguments[i])) packing.arguments[i] = workspace;
      }
      if (kernel.invariance == Invariance::operand_b) note_packing_recipe(packing, isolated.kernel, matmul);
    }
    product.kind = CallKind::multiply_packed;
    Kernel without_b = isolated.kernel;
    without_b.rewrite(Rewriter(without_b.graph()).replace(matmul.sum, matmul.a));
    const Nodes used = without_b.find(Op::buffer);
    for (int i = 0; i < isolated.arguments.size(); ++i) {
      if (!used.contains(isolated.arguments[i])) product.arguments[i] = workspace;
    }
  }

  /// Appends to `made` where one of the tensors that it is made from comes from.
  void add_source(Program::Prepared& made, int buffer, i64 offset) const {
    const Program::Prepared* const earlier = recipes_.find(buffer);
    made.recipe.append({offset, earlier != nullptr ? earlier->recipe.size() : 0});
    if (earlier == nullptr) {
      ensure(buffer < program_.inputs, "a preparation reads only inputs and earlier preparations");
      made.inputs.push_back(buffer);
      return;
    }
    made.recipe.append(earlier->recipe);
    made.inputs.append(earlier->inputs);
  }

  void note_recipes(const Call& call) {
    const Vector<GeneratedKernel::Argument>& arguments = program_.kernel_of(call).arguments;
    Program::Prepared made{-1, distinct_[call.kernel].key, {}};
    for (int i = 0; i < arguments.size(); ++i) {
      if (!arguments[i].is_written) add_source(made, call.arguments[i].buffer, call.arguments[i].offset);
    }
    for (int i = 0; i < arguments.size(); ++i) {
      if (!arguments[i].is_written) continue;
      Program::Prepared& own = recipes_[call.arguments[i].buffer] = made;
      own.buffer = call.arguments[i].buffer;
      own.recipe.append({i, call.arguments[i].offset, program_.buffers[own.buffer].bytes});
    }
  }

  /// It leaves out A and the epilogue, so that products with any number of rows share it.
  void note_packing_recipe(const Call& packing, const Kernel& kernel, const Matmul& matmul) {
    const int workspace = packing.arguments.back().buffer;
    if (find_in(matmul.b, Op::load).empty()) {
      recipes_[workspace] = {workspace, distinct_[packing.kernel].key, {}};
    } else {
      const IsolatedKernel b(operand_b_of(kernel, matmul));
      Program::Prepared made{workspace, b.key, {}};
      for (const auto [argument, offset] : b.buffers) {
        const Location& source = packing.arguments[buffer_id(argument)];
        add_source(made, source.buffer, source.offset + offset);
      }
      recipes_[workspace] = std::move(made);
    }
    recipes_[workspace].recipe.append(program_.kernel_of(packing).workspace_format);
  }

  /// An exchange starts where it was scheduled, and finishes only before the first call that uses its buffer.
  void append_with_overlap(const Vector<Call>& calls) {
    Vector<Call> under_way;
    for (const Call& call : calls) {
      for (int i = 0; i < under_way.size();) {
        const int exchanged = under_way[i].arguments[0].buffer;
        if (any_of(call.arguments, [&](const Location& argument) { return argument.buffer == exchanged; })) {
          append_finish(under_way[i]);
          under_way.erase(i);
        } else {
          ++i;
        }
      }
      Call& appended = program_.calls.push_back(call);
      if (call.kind != CallKind::exchange) continue;
      appended.kind = CallKind::start_exchange;
      under_way.push_back(call);
    }
    for (const Call& started : under_way) append_finish(started);
  }

  /// With nothing between them, a start and a finish are one call.
  void append_finish(const Call& started) {
    Call& last = program_.calls.back();
    if (last.kernel == started.kernel) {
      last.kind = CallKind::exchange;
    } else {
      program_.calls.push_back({CallKind::finish_exchange, started.kernel, started.arguments, started.origin});
    }
  }

  [[nodiscard]] Vector<Lifetime> lifetimes_of_temporaries() const {
    Vector<Lifetime> lifetimes(program_.buffers.size());
    for (int now = 0; now < program_.calls.size(); ++now) {
      for (const Location& argument : program_.calls[now].arguments) {
        if (argument.slot != unplaced) continue;
        Lifetime& lifetime = lifetimes[argument.buffer];
        lifetime = {program_.buffers[argument.buffer].bytes, lifetime.first < 0 ? now : lifetime.first, now};
      }
    }
    return lifetimes;
  }

  /// What the preparations leave for later calls gets a slot of its own, and all else shares the arena.
  void place_temporaries() {
    Vector<Lifetime> lifetimes = lifetimes_of_temporaries();
    for (int id = 0; id < lifetimes.size(); ++id) {
      Lifetime& lifetime = lifetimes[id];
      if (lifetime.first >= program_.preparation_count || lifetime.last < program_.preparation_count) continue;
      program_.prepared.push_back(recipes_.at(id));
      lifetime = {};
    }
    const MemoryPlan memory = plan_memory(lifetimes, largest_arena_);
    program_.arena_bytes = memory.bytes;
    Vector<int> arena_slots{program_.arena_slot()};
    for (const i64 bytes : memory.further) arena_slots.push_back(add_slot(bytes));
    for (int i = 0; i < program_.prepared.size(); ++i)
      program_.buffers[program_.prepared[i].buffer].start.slot = program_.first_prepared_slot() + i;
    for (Program::Storage& storage : program_.buffers) {
      Location& start = storage.start;
      if (start.slot == unplaced)
        start = {arena_slots[memory.arenas[start.buffer]], memory.offsets[start.buffer], start.buffer};
    }
    for (Call& call : program_.calls) {
      for (Location& argument : call.arguments) {
        if (argument.slot == unplaced) argument = location_in(argument.buffer, argument.offset);
      }
    }
  }

  int alignment_;  ///< of arguments, in bytes
  i64 largest_arena_;
  Schedule schedule_;
  IsolatedKernels distinct_;
  HashMap<Vector<i64>, int> positions_;      ///< in `distinct_`, by key
  HashMap<Vector<i64>, int> packed_;         ///< the workspace, by `shared_b` and format
  HashMap<int, Program::Prepared> recipes_;  ///< by buffer, for all that the preparations write
  Program program_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
