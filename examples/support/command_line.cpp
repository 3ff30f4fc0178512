#include "command_line.hpp"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <exception>
#include <filesystem>
#include <iostream>
#include <type_traits>

namespace examples {
namespace {

/// CLI11's own conversion would take "010" for 8, and accept "nan".
template <class Number>
Number number_from(const std::string& text, const std::string& name, Needs needs) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_number = error == std::errc() && end == text.data() + text.size() && std::isfinite(number);
  if (is_number && (needs == Needs::above_zero ? number > 0 : number >= 0)) return number;
  throw CLI::ValidationError(name, std::string("needs a ") + (std::is_integral_v<Number> ? "whole number" : "number") +
                                       (needs == Needs::above_zero ? " above 0" : " of 0 or more") + ", got \"" + text +
                                       '"');
}

struct OptionAdder {
  CLI::App& app;
  std::string name;
  const Option& option;

  CLI::Option* operator()(bool* flag) const { return app.add_flag(name, *flag, option.help); }

  CLI::Option* operator()(std::vector<std::string>* list) const { return app.add_option(name, *list, option.help); }

  template <class Value>
  CLI::Option* operator()(std::optional<Value>* value) const {
    return parsed_as<Value>(value);
  }

  template <class Value>
  CLI::Option* operator()(Value* value) const {
    return parsed_as<Value>(value)->default_str((std::ostringstream() << *value).str());
  }

  template <class Value>
  CLI::Option* parsed_as(auto* destination) const {
    const auto store = [*this, destination](const CLI::results_t& words) {
      if constexpr (std::is_arithmetic_v<Value>) {
        *destination = number_from<Value>(words.at(0), name, option.needs);
      } else {
        *destination = words.at(0);
      }
      return true;
    };
    return app.add_option(name, CLI::callback_t(store), option.help);
  }
};

}  // namespace

int run_command(int argc, const char* const* argv, const std::string& description, const std::vector<Option>& options,
                const std::function<int()>& program) {
  CLI::App app(description, std::filesystem::path(argv[0]).filename());
  try {
    for (const Option& option : options) {
      const std::string name = option.usage.substr(0, option.usage.find(' '));
      std::visit(OptionAdder{app, name, option}, option.value)
          ->type_name(option.usage.substr(std::min(name.size() + 1, option.usage.size())))
          ->required(option.needs == Needs::to_be_given);
    }
    app.parse(argc, argv);
    return program();
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::cerr << "error: " << error.what() << "\nRun with --help to see the options.\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace examples
