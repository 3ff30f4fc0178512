// The filters, tests, methods and functions that chat templates use. Any other is refused by name.
#pragma once

#include <ctime>
#include <string_view>

#include "value.hpp"

namespace examples::jinja {

Value apply_filter(std::string_view name, const Value& input, const List& arguments);
bool apply_test(std::string_view name, const Value& input, const List& arguments);
Value call_method(std::string_view name, const Value& object, const List& arguments);

/// `now` is the time that strftime_now formats.
Value call_function(std::string_view name, const List& arguments, std::time_t now);

/// The names that transformers defines for every template.
Variables global_names();

}  // namespace examples::jinja
