// Every opcode of pickle protocols 0 to 5, named as in Python's `pickletools`.
#pragma once

#include <cstdint>

namespace tinygrad::detail::io::pickle {

enum class Opcode : std::uint8_t {
  // Protocol 0
  append = 'a',
  build = 'b',
  dict = 'd',
  dup = '2',
  decimal_float = 'F',
  get = 'g',
  global = 'c',
  inst = 'i',
  decimal_int = 'I',
  list = 'l',
  decimal_long = 'L',
  mark = '(',
  none = 'N',
  persid = 'P',
  pop = '0',
  put = 'p',
  reduce = 'R',
  setitem = 's',
  stop = '.',
  string = 'S',
  tuple = 't',
  unicode = 'V',
  // Protocol 1
  appends = 'e',
  binfloat = 'G',
  binget = 'h',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  binpersid = 'Q',
  binput = 'q',
  binstring = 'T',
  binunicode = 'X',
  empty_dict = '}',
  empty_list = ']',
  empty_tuple = ')',
  long_binget = 'j',
  long_binput = 'r',
  obj = 'o',
  pop_mark = '1',
  setitems = 'u',
  short_binstring = 'U',
  // Protocol 2
  ext1 = 0x82,
  ext2 = 0x83,
  ext4 = 0x84,
  long1 = 0x8a,
  long4 = 0x8b,
  newfalse = 0x89,
  newobj = 0x81,
  newtrue = 0x88,
  proto = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  // Protocol 3
  binbytes = 'B',
  short_binbytes = 'C',
  // Protocol 4
  additems = 0x90,
  binbytes8 = 0x8e,
  binunicode8 = 0x8d,
  empty_set = 0x8f,
  frame = 0x95,
  frozenset = 0x91,
  memoize = 0x94,
  newobj_ex = 0x92,
  short_binunicode = 0x8c,
  stack_global = 0x93,
  // Protocol 5
  bytearray8 = 0x96,
  next_buffer = 0x97,
  readonly_buffer = 0x98,
};

}  // namespace tinygrad::detail::io::pickle
