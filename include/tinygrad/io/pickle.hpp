// A Python pickle in, a table of inert objects out. Nothing is imported or run: a call is only recorded.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/limits.hpp"
#include "tinygrad/io/pickle_objects.hpp"
#include "tinygrad/io/pickle_opcodes.hpp"
#include "tinygrad/io/pickle_text.hpp"
#include "tinygrad/io/source.hpp"

namespace tinygrad::detail::io::pickle {

/// The stack machine that a pickle is a program for. It is given at most `max_header_bytes`, and each value on the
/// stack or in the memo costs a byte, so their counts fit an `int`.
class Machine {
 public:
  Machine(const Bytes& bytes, std::string_view where) : cursor_(bytes.view(), where, "the pickle"), where_(where) {
    result_.bytes = bytes;
  }

  Pickle run() && {
    for (;;) {
      const auto opcode = static_cast<Opcode>(number(1));
      if (opcode == Opcode::stop) break;
      execute(opcode);
    }
    if (stack_.size() != 1 || !marks_.empty()) malformed("it does not end with exactly one value");
    result_.root = stack_.back();
    result_.size = position();
    return std::move(result_);
  }

 private:
  static constexpr Id unset = -1;

  void execute(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto: take(1); return;
      case Opcode::frame: take(8); return;
      case Opcode::readonly_buffer: return;
      case Opcode::mark: marks_.push_back(stack_.size()); return;
      case Opcode::pop: return pop_value_or_mark();
      case Opcode::pop_mark: return drop(pop_mark());
      case Opcode::dup: return push(stack_[start_of_top(1)]);

      case Opcode::none:
      case Opcode::newfalse:
      case Opcode::newtrue:
      case Opcode::next_buffer: return push(nothing);
      case Opcode::binfloat: take(8); return push(nothing);
      case Opcode::decimal_float: take_line(); return push(nothing);
      case Opcode::decimal_int:
      case Opcode::decimal_long: return push_decimal(take_line());
      case Opcode::binint1: return push_integer(static_cast<i64>(number(1)));
      case Opcode::binint2: return push_integer(static_cast<i64>(number(2)));
      case Opcode::binint: return push_signed(4);
      case Opcode::long1: return push_signed(number(1));
      case Opcode::long4: return push_signed(number(4));

      case Opcode::short_binunicode:
      case Opcode::short_binstring:
      case Opcode::short_binbytes: return push_text(Kind::string, take(number(1)));
      case Opcode::binunicode:
      case Opcode::binstring:
      case Opcode::binbytes: return push_text(Kind::string, take(number(4)));
      case Opcode::binunicode8:
      case Opcode::binbytes8:
      case Opcode::bytearray8: return push_text(Kind::string, take(number(8)));
      case Opcode::unicode: return push_text(Kind::string, kept(decode_unicode_line(take_line())));
      case Opcode::string: return push_quoted(take_line());

      case Opcode::empty_dict: return collect(Kind::dict, 0);
      case Opcode::empty_list: return collect(Kind::list, 0);
      case Opcode::empty_set: return collect(Kind::set, 0);
      case Opcode::empty_tuple: return collect(Kind::tuple, 0);
      case Opcode::tuple1: return collect(Kind::tuple, 1);
      case Opcode::tuple2: return collect(Kind::tuple, 2);
      case Opcode::tuple3: return collect(Kind::tuple, 3);
      case Opcode::tuple: return collect(Kind::tuple, pop_mark());
      case Opcode::list: return collect(Kind::list, pop_mark());
      case Opcode::dict: return collect(Kind::dict, pop_mark());
      case Opcode::frozenset: return collect(Kind::set, pop_mark());
      case Opcode::append: return extend(Kind::list, 1);
      case Opcode::appends: return extend(Kind::list, pop_mark());
      case Opcode::additems: return extend(Kind::set, pop_mark());
      case Opcode::setitem: return extend(Kind::dict, 2);
      case Opcode::setitems: return extend(Kind::dict, pop_mark());

      case Opcode::put: return remember(slot_in_line());
      case Opcode::binput: return remember(number(1));
      case Opcode::long_binput: return remember(number(4));
      case Opcode::memoize: return remember(static_cast<u64>(memo_.size()));
      case Opcode::get: return recall(slot_in_line());
      case Opcode::binget: return recall(number(1));
      case Opcode::long_binget: return recall(number(4));

      case Opcode::global: return global_from_lines();
      case Opcode::stack_global: return global_from_stack();
      case Opcode::ext1: return push_global("extension", text_of(number(1)));
      case Opcode::ext2: return push_global("extension", text_of(number(2)));
      case Opcode::ext4: return push_global("extension", text_of(number(4)));
      case Opcode::persid: push_text(Kind::string, take_line()); return collect(Kind::persistent, 1);
      case Opcode::binpersid: return collect(Kind::persistent, 1);

      case Opcode::reduce: return record_call(false);
      case Opcode::newobj: return record_call(true);
      case Opcode::newobj_ex: collect(Kind::tuple, 2); return record_call(false);  // positional and named arguments
      case Opcode::obj: return record_obj();
      case Opcode::inst: return record_inst();
      case Opcode::build: return record_state();
      default: malformed("there is no opcode 0x" + two_hex_digits(static_cast<unsigned char>(opcode)));
    }
  }

  // Reading.

  u64 position() const { return result_.bytes.size - cursor_.rest().size(); }

  [[noreturn]] void malformed(std::string_view cause) const {
    fail(where_, "the pickle is malformed at byte ", position(), ": ", cause);
  }

  /// A pickle that says nothing of its length is given as many bytes as the limit allows, and may run out of those.
  void require_room(u64 count) const {
    if (count > cursor_.rest().size() && result_.bytes.size >= max_header_bytes) {
      fail(where_, "the pickle has more bytes than the limit of ", max_header_bytes);
    }
  }

  TINYGRAD_OUTLINE std::string_view take(u64 count) {
    require_room(count);
    return cursor_.take(count);
  }

  TINYGRAD_OUTLINE u64 number(u64 width) {
    require_room(width);
    return cursor_.number(width);
  }

  TINYGRAD_OUTLINE std::string_view take_line() {
    const u64 length = cursor_.rest().substr(0, cursor_.rest().find('\n')).size();
    return take(length + 1).substr(0, length);
  }

  // The stack.

  int count_above_mark() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  /// The stack position of the first of the top `count` values. Those below the latest mark are out of reach.
  int start_of_top(int count) const {
    if (count > count_above_mark()) malformed("an opcode lacks its operands");
    return stack_.size() - count;
  }

  void push(Id id) { stack_.push_back(id); }

  /// The value that has `depth` others above it.
  Id peek(int depth) const { return stack_[start_of_top(depth + 1)]; }

  Object& checked(Id id, Kind kind) {
    if (result_[id].kind != kind) malformed("an opcode has an operand of the wrong type");
    return result_.objects[id];
  }

  void drop(int count) { stack_.resize(start_of_top(count)); }

  /// Returns how many values lie above the mark.
  int pop_mark() {
    if (marks_.empty()) malformed("an opcode lacks its mark");
    const int count = count_above_mark();
    marks_.pop_back();
    return count;
  }

  void pop_value_or_mark() { drop(count_above_mark() == 0 && !marks_.empty() ? pop_mark() : 1); }

  // Values.

  TINYGRAD_OUTLINE Id add(Object object) {
    if (result_.objects.size() > max_pickle_objects) {
      fail(where_, "the pickle has more objects than the limit of ", max_pickle_objects);
    }
    result_.objects.push_back(std::move(object));
    return result_.objects.size() - 1;
  }

  TINYGRAD_OUTLINE void push_integer(i64 value) { push(add({.kind = Kind::integer, .number = value})); }
  TINYGRAD_OUTLINE void push_text(Kind kind, std::string_view text) { push(add({.kind = kind, .text = text})); }

  /// Two's complement, `width` bytes wide.
  void push_signed(u64 width) {
    if (width == 0) return push_integer(0);
    if (width > 8) {
      take(width);
      return push(nothing);
    }
    const u64 unused_bits = 64 - 8 * width;
    push_integer(static_cast<i64>(number(width) << unused_bits) >> unused_bits);
  }

  void push_decimal(std::string_view digits) {
    if (digits.ends_with('L')) digits.remove_suffix(1);
    const bool is_bool = digits == "00" || digits == "01";
    const Optional<i64> value = number_spelled(digits);
    if (is_bool || !value) return push(nothing);
    push_integer(*value);
  }

  void push_quoted(std::string_view line) {
    if (line.size() < 2 || line.front() != line.back()) malformed("a string lacks its quotes");
    push_text(Kind::string, kept(decode_string_line(line.substr(1, line.size() - 2))));
  }

  /// A global's name may be joined from remembered strings any number of times, so these texts have a limit too.
  std::string_view kept(std::string text) {
    decoded_bytes_ += text.size();
    if (decoded_bytes_ > max_header_bytes) {
      fail(where_, "the pickle's names take more bytes than the limit of ", max_header_bytes);
    }
    return result_.decoded_texts.emplace_back(std::move(text));
  }

  // Containers.

  TINYGRAD_OUTLINE void move_top_into(Object& container, int count) {
    if (container.kind == Kind::dict && count % 2 != 0) malformed("a key has no value");
    for (int i = start_of_top(count); i < stack_.size(); ++i) container.items.push_back(stack_[i]);
    drop(count);
  }

  TINYGRAD_OUTLINE void collect(Kind kind, int count) {
    Object container{.kind = kind};
    move_top_into(container, count);
    push(add(std::move(container)));
  }

  /// A container of another class, such as an OrderedDict, is made by a call and then filled like a plain one.
  void extend(Kind kind, int count) {
    Id target = peek(count);
    if (result_[target].kind == Kind::call) {
      if (result_[target].items[filling] == nothing) {
        const Id container = add({.kind = kind});
        result_.objects[target].items[filling] = container;
      }
      target = result_[target].items[filling];
    }
    move_top_into(checked(target, kind), count);
  }

  // The memo.

  u64 slot_in_line() {
    const Optional<i64> slot = number_spelled(take_line());
    if (!slot) malformed("a memo slot is not a number");
    return static_cast<u64>(*slot);
  }

  void remember(u64 slot) {
    // Picklers number the slots in order, so this bound keeps the memo small and refuses none of theirs.
    if (slot > position() + 0xff) malformed("a memo slot is out of range");
    const auto place = static_cast<int>(slot);
    while (memo_.size() <= place) memo_.push_back(unset);
    memo_[place] = peek(0);
  }

  void recall(u64 slot) {
    const Id id = slot < static_cast<u64>(memo_.size()) ? memo_[static_cast<int>(slot)] : unset;
    if (id == unset) malformed("a memo slot is read before it is set");
    push(id);
  }

  // Globals and calls.

  void push_global(std::string_view module_name, std::string_view name) {
    constexpr u64 longest_part = 500;  // more than a real one has, and little enough to search again and again
    push_text(Kind::global, kept(text_of(module_name.substr(0, longest_part), '.', name.substr(0, longest_part))));
  }

  void global_from_lines() {
    const std::string_view module_name = take_line();
    push_global(module_name, take_line());
  }

  void global_from_stack() {
    const std::string_view module_name = checked(peek(1), Kind::string).text;
    const std::string_view name = checked(peek(0), Kind::string).text;
    drop(2);
    push_global(module_name, name);
  }

  void record_call(bool skips_init) {
    checked(peek(0), Kind::tuple);
    const Id call = add({.kind = Kind::call, .skips_init = skips_init, .items = {peek(1), peek(0), nothing, nothing}});
    drop(2);
    push(call);
  }

  /// The class and then its arguments lie above the mark.
  void record_obj() {
    const int count = pop_mark();
    if (count == 0) malformed("an opcode lacks its operands");
    collect(Kind::tuple, count - 1);
    record_call(false);
  }

  /// The arguments lie above the mark, and the class is named afterwards.
  void record_inst() {
    collect(Kind::tuple, pop_mark());
    global_from_lines();
    std::swap(stack_[start_of_top(2)], stack_.back());
    record_call(false);
  }

  void record_state() {
    const Id target = peek(1);
    const Id earlier = checked(target, Kind::call).items[state];
    if (earlier != nothing) {  // Both are kept, as either may hold a tensor.
      push(earlier);
      collect(Kind::tuple, 2);
    }
    result_.objects[target].items[state] = peek(0);
    drop(1);
  }

  Cursor cursor_;
  std::string_view where_;
  Pickle result_;
  u64 decoded_bytes_ = 0;
  Vector<Id> stack_;
  Vector<int> marks_;  // heights of the stack
  Vector<Id> memo_;
};

/// Reads the pickle that `bytes` start with.
inline Pickle parse(const Bytes& bytes, std::string_view where) { return Machine(bytes, where).run(); }

/// Reads the pickle at `offset`, and moves that past it. Only parsing tells where a pickle ends, and gigabytes may
/// follow, so this tries ever longer stretches of the file.
inline Pickle parse_next(const Source& file, u64& offset, std::string_view where) {
  for (u64 length = 4096;; length *= 32) {
    const Bytes stretch = file.read_at_most(offset, std::min(length, max_header_bytes));
    try {
      Pickle result = parse(stretch, where);
      offset += result.size;
      return result;
    } catch (const Error&) {
      if (stretch.size < length) throw;
    }
  }
}

}  // namespace tinygrad::detail::io::pickle
