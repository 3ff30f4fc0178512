// What a Python pickle describes, as a table of inert objects. They refer to each other by number, so no depth can
// overflow the stack.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/bytes.hpp"

namespace tinygrad::detail::io::pickle {

using Id = int;

/// One object stands for all that are of the kind `ignored`, so a long list of floats costs little.
inline constexpr Id nothing = 0;

enum class Kind : std::uint8_t {
  ignored,     ///< None, a bool, a float or an integer beyond 64 bits
  integer,     ///< `number`
  string,      ///< `text`; also bytes, which is what Python 2's strings are
  global,      ///< `text` is "module.name"
  tuple,       ///< `items`
  list,        ///< `items`
  set,         ///< `items`
  dict,        ///< `items` are keys and values in turn
  call,        ///< what a function or a class would return; `items` are indexed by `CallPart`
  persistent,  ///< `items` holds the key of something kept outside the pickle
};

enum CallPart : std::uint8_t {
  callee,
  arguments,  ///< a tuple
  state,      ///< what the result is then given as its attributes, or `nothing`
  filling,    ///< a dict or a list of what is then put into the result, or `nothing`
};

struct Object {
  Kind kind = Kind::ignored;
  bool skips_init = false;  ///< a call of a class's `__new__` alone
  i64 number = 0;
  std::string_view text = {};
  Vector<Id> items = {};
};

struct Pickle {
  Vector<Object> objects = Vector<Object>(1);  ///< starts with `nothing`
  Id root = nothing;
  u64 size = 0;  ///< in bytes, up to where it ends

  // What the objects' texts point into.
  Bytes bytes;
  StableVector<std::string> decoded_texts;

  const Object& operator[](Id id) const { return objects[id]; }

  /// `nothing` beyond the last.
  static Id id_in(const Object& container, int position) {
    return position < container.items.size() ? container.items[position] : nothing;
  }
  const Object& item(const Object& container, int position) const { return objects[id_in(container, position)]; }
};

}  // namespace tinygrad::detail::io::pickle
