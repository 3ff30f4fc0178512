// Where each buffer of an exported program lives, and the copies that end a call.
#pragma once

#include <algorithm>
#include <string>

#include "tinygrad/compiler/schedule/memory.hpp"
#include "tinygrad/export/step.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct ExportedBuffer {
  enum class Home : std::uint8_t { parameter, source, state, workspace };

  std::string name;
  DType dtype;
  i64 bytes;
  Home home;
  i64 offset = 0;
  const KeptTensor* tensor = nullptr;
};

/// In which of an export's buffers those of one program lie.
struct PlacedProgram {
  const Program* program;
  Vector<int> buffers;  ///< by the program's buffer
  int numbers = -1;
  bool has_own_numbers = false;  ///< or else its only number is the random key, which it reads from the state

  [[nodiscard]] int buffer_at(const Program::Location& place) const {
    return place.slot == program->numbers_slot() ? numbers : buffers[place.buffer];
  }
  /// In bytes, from the start of that buffer.
  [[nodiscard]] i64 offset_at(const Program::Location& place) const {
    if (place.slot == program->numbers_slot()) return has_own_numbers ? place.offset : 0;
    return place.offset - program->buffers[place.buffer].start.offset;
  }
};

class ExportLayout {
 public:
  using Home = ExportedBuffer::Home;
  static constexpr int none = -1;
  static constexpr i64 alignment = 64;

  struct Copy {
    int to;
    int from;  ///< `none` for zeros
  };

  /// All inputs and outputs of `program` are row-major. With `embeds`, what never changes stays in the source.
  /// `rounds` are the programs that compute lengths.
  ExportLayout(const ExportedStep& step, const Program& program, const Vector<Program>& rounds, bool embeds,
               i64 threads, Identifiers& identifiers)
      : step_(step), program_(program), identifiers_(identifiers), of_program_(program.buffers.size(), none) {
    take(workspace_bytes, program.arena_bytes);  // First, as temporaries keep the offsets that they have in it.
    add_parameters();
    for (const KeptTensor& tensor : step.kept) add_kept(tensor, embeds);
    bind_outputs();
    add_temporaries();
    main = with_numbers(program, of_program_);
    i64 scratch_bytes = program.scratch_bytes;
    for (const Program& round : rounds) {
      add_round(round);
      scratch_bytes = std::max(scratch_bytes, round.scratch_bytes);
    }
    scratch_start = take(workspace_bytes, scratch_bytes * threads);
    state_bytes = std::max(state_bytes, alignment);
    workspace_bytes = std::max(workspace_bytes, alignment);
  }

  [[nodiscard]] i64 bytes_unplanned() const {
    return state_bytes + workspace_bytes - program_.arena_bytes +
           std::max(plan_memory(sharing_).bytes, program_.arena_bytes);
  }

  Vector<ExportedBuffer> buffers;  ///< the arguments, the results, the kept tensors, and then the rest
  Vector<Copy> copies;             ///< in order
  Vector<int> padded;  ///< for each argument and result, where the kernels have it if it is bounded, or `none`
  PlacedProgram main = {};
  Vector<PlacedProgram> length_rounds;
  int random_state = none;
  i64 state_bytes = 0;
  i64 workspace_bytes = 0;
  i64 scratch_start = 0;  ///< in the workspace

 private:
  static i64 take(i64& size, i64 bytes) { return std::exchange(size, size + round_up(bytes, alignment)); }

  int add(const std::string& label, DType dtype, i64 bytes, Home home, i64 offset = 0) {
    buffers.push_back({identifiers_.make(label), dtype, bytes, home, offset});
    return buffers.size() - 1;
  }

  int add_to_workspace(const std::string& label, DType dtype, i64 bytes) {
    return add(label, dtype, bytes, Home::workspace, take(workspace_bytes, bytes));
  }

  void add_parameters() {
    const Recording& recording = *step_.recording;
    const auto add_each = [&](const char* stem, const Vector<Recording::TensorType>& types, int count) {
      for (int i = 0; i < count; ++i) {
        const Recording::TensorType& type = types[i];
        add(text_of(stem, i), type.dtype, type.shape.product() * bytes_of(type.dtype), Home::parameter);
      }
    };
    add_each("arg", recording.arguments, recording.arguments.size());
    add_each("result", recording.outputs, recording.returned);
    for (int i = 0; i < recording.arguments.size() + recording.returned; ++i) {
      const ExportedBuffer given = buffers[i];
      const bool is_bounded = !recording.parameter(i).lengths.empty();
      padded.push_back(is_bounded ? add_to_workspace("padded_" + given.name, given.dtype, given.bytes) : none);
    }
    const auto home_of = [&](int parameter) { return padded[parameter] != none ? padded[parameter] : parameter; };
    for (const auto& [input, position] : step_.arguments) of_program_[input] = home_of(position);
    for (int i = 0; i < recording.returned; ++i) destinations_.push_back({i, home_of(recording.arguments.size() + i)});
  }

  PlacedProgram with_numbers(const Program& program, Vector<int> placed) {
    const bool takes_lengths = any_of(program.numbers, [](i64 position) { return position > 0; });
    if (!takes_lengths) return {&program, std::move(placed), random_state};
    const int numbers = add_to_workspace("numbers", DType::u64, program.numbers.size() * i64{sizeof(u64)});
    return {&program, std::move(placed), numbers, true};
  }

  void add_round(const Program& round) {
    const i64 arena = take(workspace_bytes, round.arena_bytes);
    Vector<int> placed;
    for (const auto& [dtype, bytes, start] : round.buffers) {
      const bool is_input = placed.size() < round.inputs;
      const std::string name = is_input ? "" : text_of("t", temporaries_++);
      placed.push_back(is_input ? of_program_[placed.size()]
                       : start.slot == round.arena_slot()
                           ? add(name, dtype, bytes, Home::workspace, arena + start.offset)
                           : add_to_workspace(name, dtype, bytes));
    }
    length_rounds.push_back(with_numbers(round, std::move(placed)));
  }

  void add_kept(const KeptTensor& tensor, bool embeds) {
    const bool is_constant = tensor.is_literal || (embeds && !tensor.changes());
    const int buffer = add(tensor.label, tensor.value->dtype, tensor.bytes(), is_constant ? Home::source : Home::state,
                           is_constant ? 0 : take(state_bytes, tensor.bytes()));
    buffers.back().tensor = &tensor;
    if (tensor.input != none) of_program_[tensor.input] = buffer;
    if (tensor.is_random_state) random_state = buffer;
    if (tensor.output != none || tensor.is_cleared) destinations_.push_back({tensor.output, buffer});
  }

  /// Kernels write straight to a destination that they do not read. Any other output is copied there after them.
  void bind_outputs() {
    for (const auto [output, destination] : destinations_) {
      const ExportedBuffer to = buffers[destination];
      const int made = output == none ? none : program_.results[output].buffer;
      if (made != none && of_program_[made] == none) {
        const bool is_read = to.tensor != nullptr && to.tensor->input != none;
        of_program_[made] = is_read ? add_to_workspace("next_" + to.name, to.dtype, to.bytes) : destination;
      }
      const int from = made == none ? none : of_program_[made];
      if (from != destination && to.bytes > 0) copies.push_back({destination, from});
    }
    // The copies must act as if at once, so a source that an earlier one overwrites is saved first.
    Vector<Copy> saves;
    for (int i = 0; i < copies.size(); ++i) {
      Copy& copy = copies[i];
      const auto overwrites_source = [&](const Copy& earlier) { return earlier.to == copy.from; };
      if (!any_of(Span<const Copy>(copies).first(i), overwrites_source)) continue;
      const ExportedBuffer from = buffers[copy.from];
      saves.push_back({add_to_workspace("old_" + from.name, from.dtype, from.bytes), copy.from});
      copy.from = saves.back().to;
    }
    saves.append(copies);
    copies = std::move(saves);
  }

  void add_temporaries() {
    Vector<std::string> labels(of_program_.size());
    for (int output = program_.results.size() - 1; output >= 0; --output) {
      if (const std::string* const label = step_.gradient_labels.find(output))
        labels[program_.results[output].buffer] = *label;
    }
    for (int call = 0; call < program_.calls.size(); ++call) {
      for (const Program::Location& place : program_.calls[call].arguments) {
        if (place.buffer == none || of_program_[place.buffer] != none) continue;
        const auto [dtype, bytes, start] = program_.buffers[place.buffer];
        const std::string& label = labels[place.buffer];
        const std::string name = label.empty() ? text_of("t", temporaries_++) : label;
        int& buffer = of_program_[place.buffer];
        if (call < program_.preparation_count) {  // Loading has no workspace.
          buffer = add(name, dtype, bytes, Home::state, take(state_bytes, bytes));
        } else {
          buffer = add(name, dtype, bytes, Home::workspace, start.offset);
          sharing_.push_back({bytes, 0, 0});
        }
      }
    }
  }

  struct Destination {
    int output;  ///< `none` for zeros
    int buffer;
  };

  const ExportedStep& step_;
  const Program& program_;
  Identifiers& identifiers_;
  Vector<int> of_program_;  ///< by the program's buffer
  Vector<Destination> destinations_;
  Vector<Lifetime> sharing_;  ///< the buffers in the arena, as if all were needed at once
  int temporaries_ = 0;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
