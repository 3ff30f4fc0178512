// What the benchmarks' command lines share: counts, shapes that must have been compiled, and ending on an error.
#pragma once

#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>
#include <limits>
#include <set>
#include <string>
#include <utility>

namespace bench {

inline CLI::Option* add_number(CLI::App& command_line, const std::string& name, int& value, const std::string& help,
                               int least = 1, int most = std::numeric_limits<int>::max()) {
  return command_line.add_option(name, value, help)
      ->type_name("N")
      ->capture_default_str()
      ->check(CLI::Range(least, most).description(""));
}

/// Holds an option that decides a shape to one of `Compiled`, to which the CMake variable `setting` adds.
template <int... Compiled>
void require_compiled(CLI::Option* option, std::integer_sequence<int, Compiled...> /*compiled*/,
                      const std::string& setting) {
  std::string list;
  for (const int size : std::set{Compiled...}) list += (list.empty() ? "" : ", ") + std::to_string(size);
  option->description(option->get_description() + "; compiled: " + list + "; CMake's " + setting + " adds more");
  option->check([=](const std::string& given) -> std::string {
    if (((given == std::to_string(Compiled)) || ...)) return "";
    return given + " is not among the compiled sizes: " + list + ". To add it, run: cmake -B build -D" + setting + "=" +
           given;
  });
}

/// Calls `action.operator()<Size>()` for the one of `Compiled` that equals `size`.
template <int... Compiled>
void with_size(int size, std::integer_sequence<int, Compiled...> /*compiled*/, const auto& action) {
  ((size == Compiled ? action.template operator()<Compiled>() : void()), ...);
}

/// Parses the arguments, calls `benchmark`, and returns the program's exit status.
inline int run(CLI::App& command_line, int argc, const char* const* argv, const auto& benchmark) {
  try {
    CLI11_PARSE(command_line, argc, argv);
    benchmark();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}

}  // namespace bench
