// Renders the part of Jinja that chat templates use, with the settings of Hugging Face's transformers. What it cannot
// follow is an error that names it. A template comes with a downloaded model, so its time and memory are bounded.
#pragma once

#include <ctime>
#include <string>
#include <string_view>

#include "parser.hpp"
#include "text.hpp"
#include "value.hpp"

namespace examples::jinja {

class Template {
 public:
  /// `origin` names the file in errors.
  Template(std::string_view source, const std::string& origin);

  /// `now` is the time that strftime_now formats.
  [[nodiscard]] Text render(Variables variables, std::time_t now) const;

 private:
  std::string name_;
  Node root_{};
};

}  // namespace examples::jinja
