// The lengths of an exported step: its parameters for them, and the lines that work them out and check them.
#pragma once

#include <string>

#include "tinygrad/export/c_calls.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class LengthWriter {
 public:
  LengthWriter(const Recording& recording, const ExportLayout& layout, CallWriter& body)
      : recording_(recording), plan_(recording.lengths), layout_(layout), body_(body) {}

  /// Such a step returns an error code.
  static bool has_lengths(const Recording& recording) {
    const auto is_bounded = [](const Recording::TensorType& type) { return !type.lengths.empty(); };
    return recording.lengths.slots > 0 || any_of(recording.outputs, is_bounded);
  }

  /// Each bounded axis of a parameter has one of its own after it. The capital keeps it clear of other identifiers.
  static std::string parameter_name(const ExportedBuffer& tensor, int axis) {
    return text_of(tensor.name, "_Length", axis);
  }

  /// All that comes before the step's own calls. Nothing in the state has changed by its end.
  void add_opening() {
    if (plan_.slots > 0) body_.add_line(text_of("int64_t Lengths[", plan_.slots, "];"));
    for (const auto [slot, port, axis] : plan_.given) {
      const Port& own = recording_.ports[port];
      const int argument = own.kind == Port::Kind::gradient ? recording_.ports[own.position].position : own.position;
      const std::string name = parameter_name(layout_.buffers[argument], axis);
      add_refusal(text_of(name, " < 0 || ", name, " > ", recording_.arguments[argument].lengths[axis].bound));
      body_.add_line(text_of("Lengths[", slot, "] = ", name, ";"));
    }
    add_checks(plan_.conditions);
    for (int argument = 0; argument < recording_.arguments.size(); ++argument) add_copy(argument);
    for (int i = 0; i < plan_.rounds.size(); ++i) add_round(plan_.rounds[i], layout_.length_rounds[i]);
    add_numbers(layout_.main, recording_.numbers);
  }

  void add_ending() {
    for (int i = 0; i < recording_.returned; ++i) {
      const int result = recording_.arguments.size() + i;
      const Lengths& lengths = recording_.outputs[i].lengths;
      add_copy(result);
      for (int axis = 0; axis < lengths.size(); ++axis) {
        const std::string name = parameter_name(layout_.buffers[result], axis);
        if (lengths[axis].varies()) body_.add_line(text_of("if (", name, ") *", name, " = ", text(lengths[axis]), ";"));
      }
    }
    body_.add_line("return 0;");
  }

 private:
  static constexpr int bad_length = 11;  // as in c/header_reader.c and c/load_embedded.c

  static std::string text(const Length& length) {
    return length.slot == Length::known ? text_of(length.value) : text_of("Lengths[", length.slot, "]");
  }

  static std::string array(const Vector<std::string>& elements) {
    return text_of("(const int64_t[]){", comma_separated(elements), "}");
  }

  void add_refusal(const std::string& condition) {
    body_.add_line(text_of("if (", condition, ") return ", bad_length, ";"));
  }

  void add_checks(const Vector<LengthCondition>& conditions) {
    for (const auto& [left, relation, right, operation] : conditions)
      add_refusal(text_of(text(left), relation == LengthCondition::Relation::equal ? " != " : " > ", text(right)));
  }

  /// Of a bounded argument into the workspace, or of a bounded result out of it.
  void add_copy(int parameter) {
    if (layout_.padded[parameter] == ExportLayout::none) return;
    const Recording::TensorType& type = recording_.parameter(parameter);
    Vector<std::string> real;
    Vector<std::string> room;
    for (int axis = 0; axis < type.shape.size(); ++axis) {
      real.push_back(text(type.lengths[axis]));
      room.push_back(text_of(type.shape[axis]));
    }
    const std::string callers = text_of(body_.name_of(parameter), ", ", array(real));
    const std::string own = text_of(body_.name_of(layout_.padded[parameter]), ", ", array(room));
    const bool is_argument = parameter < recording_.arguments.size();
    body_.add_line(text_of("Copy_real_elements((char*)", is_argument ? own : callers, ", (const char*)",
                           is_argument ? callers : own, ", ", array(real), ", ", real.size(), ", ",
                           bytes_of(type.dtype), ");"));
  }

  void add_numbers(const PlacedProgram& placed, const RecordedNumbers& numbers) {
    for (int word = 0; placed.has_own_numbers && word < placed.program->numbers.size(); ++word) {
      const i64 position = placed.program->numbers[word];
      std::string value = position == 0 ? "*" + body_.name_of(layout_.random_state) : text_of(numbers.known[position]);
      for (const auto [unknown, slot] : numbers.unknown) {
        if (unknown == position) value = text_of("(u64)Lengths[", slot, "]");
      }
      body_.add_line(text_of(body_.name_of(placed.numbers), "[", word, "] = ", value, ";"));
    }
  }

  void add_round(const LengthPlan::Round& round, const PlacedProgram& placed) {
    add_numbers(placed, round.numbers);
    body_.add_calls(placed, placed.program->calls, false);
    for (int i = 0; i < round.lengths.size(); ++i) {
      const int result = placed.buffers[placed.program->results[i].buffer];
      body_.add_line(text_of(text(round.lengths[i]), " = (int64_t)*", body_.name_of(result), ";"));
    }
    add_checks(round.conditions);
  }

  const Recording& recording_;
  const LengthPlan& plan_;
  const ExportLayout& layout_;
  CallWriter& body_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
