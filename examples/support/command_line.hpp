// A table of options in, an exit status out. CLI11 stays behind this header, so that it is compiled only once.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace examples {

/// What an option takes beyond its type. No number may be negative.
enum class Needs : std::uint8_t { nothing, to_be_given, above_zero };

struct Option {
  std::string usage;  ///< "--tokens N", or "--resume" for a flag, or "IMAGE" for the other arguments
  std::variant<bool*, std::int64_t*, double*, std::optional<std::int64_t>*, std::optional<double>*, std::string*,
               std::optional<std::string>*, std::vector<std::string>*>
      value;
  std::string help;
  Needs needs = Needs::nothing;
};

/// Sets the options that the command line names, and returns what `program` returns. If the command line is wrong or
/// `program` throws, it prints why and returns 2 or 1.
int run_command(int argc, const char* const* argv, const std::string& description, const std::vector<Option>& options,
                const std::function<int()>& program);

}  // namespace examples
