// A Python pickle in, a table of inert objects out. Nothing is imported or run: a call is only recorded, and only to
// a global that the caller allows. Objects refer to each other by number, so no depth can overflow the stack.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinygrad/io/bytes.hpp"
#include "tinygrad/io/limits.hpp"
#include "tinygrad/io/text.hpp"

namespace tinygrad::detail::io::pickle {

using Id = std::uint32_t;

enum class Kind : std::uint8_t {
  ignored,     ///< None, a bool, a float or an integer beyond 64 bits
  integer,     ///< `number`
  string,      ///< `text`
  global,      ///< `text` is "module.name"
  tuple,       ///< `items`
  list,        ///< `items`
  dict,        ///< `items` are keys and values in turn
  call,        ///< `items` are a global and a tuple of arguments
  persistent,  ///< `items` holds the key of something kept outside the pickle
};

struct Object {
  Kind kind = Kind::ignored;
  i64 number = 0;
  std::string_view text = {};
  std::vector<Id> items = {};
};

/// The opcodes that `torch.save` writes for a state dict, in protocols 2 to 5, named as in Python's `pickletools`.
enum class Opcode : std::uint8_t {
  append = 'a',
  appends = 'e',
  binfloat = 'G',
  binget = 'h',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  binpersid = 'Q',
  binput = 'q',
  binunicode = 'X',
  build = 'b',
  empty_dict = '}',
  empty_list = ']',
  empty_tuple = ')',
  frame = 0x95,
  global = 'c',
  long1 = 0x8a,
  long_binget = 'j',
  long_binput = 'r',
  mark = '(',
  memoize = 0x94,
  newfalse = 0x89,
  newtrue = 0x88,
  none = 'N',
  proto = 0x80,
  reduce = 'R',
  setitem = 's',
  setitems = 'u',
  short_binunicode = 0x8c,
  stack_global = 0x93,
  stop = '.',
  tuple = 't',
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
};

struct RefusedOpcode {
  unsigned char code;
  std::string_view name;
};

inline constexpr RefusedOpcode refused_opcodes[] = {
    {'0', "POP"},          {'1', "POP_MARK"},       {'2', "DUP"},
    {'B', "BINBYTES"},     {'C', "SHORT_BINBYTES"}, {'F', "FLOAT"},
    {'I', "INT"},          {'L', "LONG"},           {'P', "PERSID"},
    {'S', "STRING"},       {'T', "BINSTRING"},      {'U', "SHORT_BINSTRING"},
    {'V', "UNICODE"},      {'d', "DICT"},           {'g', "GET"},
    {'i', "INST"},         {'l', "LIST"},           {'o', "OBJ"},
    {'p', "PUT"},          {0x81, "NEWOBJ"},        {0x82, "EXT1"},
    {0x83, "EXT2"},        {0x84, "EXT4"},          {0x8b, "LONG4"},
    {0x8d, "BINUNICODE8"}, {0x8e, "BINBYTES8"},     {0x8f, "EMPTY_SET"},
    {0x90, "ADDITEMS"},    {0x91, "FROZENSET"},     {0x92, "NEWOBJ_EX"},
    {0x96, "BYTEARRAY8"},  {0x97, "NEXT_BUFFER"},   {0x98, "READONLY_BUFFER"},
};

/// Returns a lasting copy of "module.name" if that global is allowed, and otherwise nothing.
using GlobalFilter = std::string_view (*)(std::string_view name);

/// Refers to `bytes` and `where`, which must outlive it.
class Pickle {
 public:
  Pickle(std::string_view bytes, GlobalFilter allowed, std::string_view where)
      : size_(bytes.size()), cursor_(bytes, where, "the pickle"), allowed_(allowed), where_(where) {
    for (;;) {
      const auto opcode = static_cast<Opcode>(cursor_.number(1));
      if (opcode == Opcode::stop) break;
      execute(opcode);
    }
    if (stack_.size() != 1 || !marks_.empty()) malformed("it does not end with exactly one value");
  }

  const Object& root() const { return objects_[stack_.back()]; }
  const Object& operator[](Id id) const { return objects_[id]; }

 private:
  static constexpr Id ignored = 0;  // one object stands for them all, so a long list of floats costs little
  static constexpr Id unset = ~Id{0};
  static constexpr std::string_view ordered_dict = "collections.OrderedDict";

  void execute(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto: return cursor_.skip(1);
      case Opcode::frame: return cursor_.skip(8);
      case Opcode::mark: return marks_.push_back(static_cast<Id>(stack_.size()));

      case Opcode::binfloat: cursor_.skip(8); [[fallthrough]];
      case Opcode::none:
      case Opcode::newfalse:
      case Opcode::newtrue: return stack_.push_back(ignored);
      case Opcode::binint1: return push_integer(static_cast<i64>(cursor_.number(1)));
      case Opcode::binint2: return push_integer(static_cast<i64>(cursor_.number(2)));
      case Opcode::binint: return push_signed(4);
      case Opcode::long1: return push_signed(cursor_.number(1));
      case Opcode::short_binunicode: return push_text(Kind::string, cursor_.take(cursor_.number(1)));
      case Opcode::binunicode: return push_text(Kind::string, cursor_.take(cursor_.number(4)));

      case Opcode::empty_dict: return collect(Kind::dict, 0);
      case Opcode::empty_list: return collect(Kind::list, 0);
      case Opcode::empty_tuple: return collect(Kind::tuple, 0);
      case Opcode::tuple1: return collect(Kind::tuple, 1);
      case Opcode::tuple2: return collect(Kind::tuple, 2);
      case Opcode::tuple3: return collect(Kind::tuple, 3);
      case Opcode::tuple: return collect(Kind::tuple, pop_mark());
      case Opcode::append: return extend(Kind::list, 1);
      case Opcode::appends: return extend(Kind::list, pop_mark());
      case Opcode::setitem: return extend(Kind::dict, 2);
      case Opcode::setitems: return extend(Kind::dict, pop_mark());

      case Opcode::binput: return remember(cursor_.number(1));
      case Opcode::long_binput: return remember(cursor_.number(4));
      case Opcode::memoize: return remember(memo_.size());
      case Opcode::binget: return recall(cursor_.number(1));
      case Opcode::long_binget: return recall(cursor_.number(4));

      case Opcode::global: return global_from_lines();
      case Opcode::stack_global: return global_from_stack();
      case Opcode::binpersid: return collect(Kind::persistent, 1);
      case Opcode::reduce: return record_call();
      case Opcode::build: return drop_attributes();
      default: refuse(static_cast<unsigned char>(opcode));
    }
  }

  [[noreturn]] void malformed(std::string_view cause) const {
    fail(where_, "the pickle is malformed at byte ", size_ - cursor_.rest().size(), ": ", cause);
  }

  [[noreturn]] void refuse(unsigned char code) const {
    for (const RefusedOpcode& opcode : refused_opcodes) {
      if (opcode.code == code) fail(where_, "refused the pickle opcode ", opcode.name, ", which no state dict needs");
    }
    malformed("there is no opcode 0x" + two_hex_digits(code));
  }

  /// The stack position of the first of the top `count` values. Those below the latest mark are out of reach.
  u64 start_of_top(u64 count) const {
    const u64 floor = marks_.empty() ? 0 : marks_.back();
    if (count > stack_.size() - floor) malformed("an opcode lacks its operands");
    return stack_.size() - count;
  }

  /// The value that has `depth` others above it.
  Object& peek(u64 depth, Kind kind) {
    Object& object = objects_[stack_[start_of_top(depth + 1)]];
    if (object.kind != kind) malformed("an opcode has an operand of the wrong type");
    return object;
  }

  void drop(u64 count) { stack_.resize(start_of_top(count)); }

  /// Returns how many values lie above the mark.
  u64 pop_mark() {
    if (marks_.empty()) malformed("an opcode lacks its mark");
    const u64 count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  TINYGRAD_OUTLINE void push(Object object) {
    if (objects_.size() > max_pickle_objects) {
      fail(where_, "the pickle has more objects than the limit of ", max_pickle_objects);
    }
    stack_.push_back(static_cast<Id>(objects_.size()));
    objects_.push_back(std::move(object));
  }

  void push_integer(i64 number) { push({.kind = Kind::integer, .number = number}); }
  void push_text(Kind kind, std::string_view text) { push({.kind = kind, .text = text}); }

  /// Two's complement, `width` bytes wide.
  void push_signed(u64 width) {
    if (width == 0) return push_integer(0);
    if (width > 8) {
      cursor_.skip(width);
      return stack_.push_back(ignored);
    }
    const u64 unused_bits = 64 - 8 * width;
    push_integer(static_cast<i64>(cursor_.number(width) << unused_bits) >> unused_bits);
  }

  TINYGRAD_OUTLINE void move_top_into(Object& container, u64 count) {
    for (u64 i = start_of_top(count); i < stack_.size(); ++i) container.items.push_back(stack_[i]);
    drop(count);
  }

  TINYGRAD_OUTLINE void collect(Kind kind, u64 count) {
    Object container{.kind = kind};
    move_top_into(container, count);
    push(std::move(container));
  }

  void extend(Kind kind, u64 count) {
    if (kind == Kind::dict && count % 2 != 0) malformed("a key has no value");
    move_top_into(peek(count, kind), count);
  }

  void remember(u64 slot) {
    // Picklers number the slots in order, so this bound keeps the memo small and refuses none of theirs.
    if (slot >= size_) malformed("a memo slot is out of range");
    if (slot >= memo_.size()) memo_.resize(slot + 1, unset);
    memo_[slot] = stack_[start_of_top(1)];
  }

  void recall(u64 slot) {
    if (slot >= memo_.size() || memo_[slot] == unset) malformed("a memo slot is read before it is set");
    stack_.push_back(memo_[slot]);
  }

  std::string_view read_line() {
    const u64 length = cursor_.rest().find('\n');
    if (length == std::string_view::npos) malformed("a global's name has no end");
    return cursor_.take(length + 1).substr(0, length);
  }

  void push_global(std::string_view module_name, std::string_view name) {
    const std::string full_name = text_of(module_name, '.', name);
    const std::string_view known = full_name == ordered_dict ? ordered_dict : allowed_(full_name);
    if (known.empty()) {
      fail(where_, "refused the Python global ", in_quotes(full_name),
           ": a checkpoint may hold only dense tensors and plain values, as model.state_dict() does");
    }
    push_text(Kind::global, known);
  }

  void global_from_lines() {
    const std::string_view module_name = read_line();
    push_global(module_name, read_line());
  }

  void global_from_stack() {
    const std::string_view module_name = peek(1, Kind::string).text;
    const std::string_view name = peek(0, Kind::string).text;
    drop(2);
    push_global(module_name, name);
  }

  /// An OrderedDict is made by a call and then filled like a dict, so it becomes one.
  void record_call() {
    const bool has_arguments = !peek(0, Kind::tuple).items.empty();
    if (peek(1, Kind::global).text != ordered_dict) return collect(Kind::call, 2);
    if (has_arguments) malformed("an OrderedDict is given arguments");
    drop(2);
    collect(Kind::dict, 0);
  }

  /// A state dict carries its modules' version numbers in an attribute.
  void drop_attributes() {
    peek(1, Kind::dict);
    drop(1);
  }

  u64 size_;
  Cursor cursor_;
  GlobalFilter allowed_;
  std::string_view where_;
  std::vector<Object> objects_ = std::vector<Object>(1);  // starts with `ignored`
  std::vector<Id> stack_;
  std::vector<Id> marks_;  // heights of the stack
  std::vector<Id> memo_;
};

}  // namespace tinygrad::detail::io::pickle
