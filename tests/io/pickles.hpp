// Pieces of pickles, for the checkpoints that PyTorch would not write.
#pragma once

#include "support.hpp"

namespace io_test {

inline std::string integer(i64 number) { return "\x8a\x08" + little_endian(static_cast<u64>(number), 8); }
inline std::string text(const std::string& content) { return 'X' + little_endian(content.size(), 4) + content; }
inline std::string tuple(const std::string& items) { return '(' + items + 't'; }
inline std::string list(const std::string& items) { return "](" + items + 'e'; }
inline std::string dict(const std::string& items) { return "}(" + items + 'u'; }
inline std::string global(const std::string& home, const std::string& name) { return 'c' + home + '\n' + name + '\n'; }

inline std::string integers(const Shape& numbers) {
  std::string items;
  for (const i64 number : numbers) items += integer(number);
  return tuple(items);
}

inline std::string storage(const std::string& key = "0", i64 length = 4) {
  return tuple(text("storage") + global("torch", "FloatStorage") + text(key) + text("cuda:0") + integer(length)) + 'Q';
}

inline std::string view(i64 offset, const Shape& shape, const Shape& strides, const std::string& of = storage()) {
  const std::string arguments = of + integer(offset) + integers(shape) + integers(strides) + "\x89}";
  return global("torch._utils", "_rebuild_tensor_v2") + tuple(arguments) + 'R';
}

inline std::string tensor() { return view(0, {4}, {1}); }

/// Its one storage holds 0, 1, 2 and 3.
inline io::Bytes checkpoint_of(const std::string& pickle) {
  return in_memory(zip_of({{"a/data.pkl", "\x80\2" + pickle + '.'}, {"a/data/0", raw<float>({0, 1, 2, 3})}}));
}

inline io::Contents read_pickle(const std::string& pickle) { return io::read_torch(checkpoint_of(pickle), memory); }

inline void check_pickle_refused(const std::string& pickle, std::string_view cause) {
  check_refused([&] { read_pickle(pickle); }, memory, cause);
}

inline void check_fixture_refused(const std::string& name, std::string_view cause) {
  check_refused([&] { io::read_torch(fixture(name)); }, fixture(name), cause);
}

}  // namespace io_test
