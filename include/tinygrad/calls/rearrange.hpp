// `x.rearrange(pattern<"b c h w -> b (h w) c">)`, with einops' notation: a reshape, a permutation and a reshape.
#pragma once

#include <cstddef>
#include <string_view>

#include "tinygrad/calls/recipe.hpp"

namespace tinygrad::detail {

/// One side of a pattern: the names in order, and how many of them each axis joins. `1` and `()` join none.
struct PatternSide {
  std::string_view names[Ints::capacity] = {};
  int count = 0;
  Ints group_sizes;
  bool well_formed = true;

  constexpr explicit PatternSide(std::string_view text) {
    bool in_group = false;
    for (std::size_t i = 0; i < text.size() && well_formed; ++i) {
      if (text[i] == ' ') continue;
      well_formed = group_sizes.size() < Ints::capacity && count < Ints::capacity;
      if (!in_group && well_formed) group_sizes.push_back(0);
      if (text[i] == '(' || text[i] == ')') {
        well_formed = well_formed && in_group == (text[i] == ')');
        in_group = !in_group;
        continue;
      }
      const std::string_view name = text.substr(i, text.find_first_of(" ()", i) - i);
      i += name.size() - 1;
      if (name != "1" && well_formed) add(name);
    }
    well_formed = well_formed && !in_group;
  }

  [[nodiscard]] constexpr int find(std::string_view name) const {
    for (int i = 0; i < count; ++i) {
      if (names[i] == name) return i;
    }
    return -1;
  }

 private:
  constexpr void add(std::string_view name) {
    well_formed =
        find(name) < 0 && name.find_first_of(".,->") == std::string_view::npos && (name[0] < '0' || name[0] > '9');
    names[count++] = name;
    ++group_sizes[group_sizes.size() - 1];
  }
};

struct Rearrangement {
  Ints extents;  ///< of each name, in the order of the left side
  Ints order;
  Outcome outcome;

  constexpr explicit Rearrangement(const Signature& call) : outcome{call.dtype()} {
    const std::string_view text = call.find(Key::pattern).text;
    const std::size_t arrow = text.find("->");
    const PatternSide from(text.substr(0, arrow));
    const PatternSide to(arrow == std::string_view::npos ? ")" : text.substr(arrow + 2));
    for (int i = 0; i < to.count; ++i) order.push_back(from.find(to.names[i]));
    if (!from.well_formed || !to.well_formed || from.count != to.count || order.contains(-1)) {
      outcome = call.like().needs(false, Problem::malformed_pattern);
      return;
    }
    outcome = outcome.needs(from.group_sizes.size() == call.rank(), Problem::pattern_does_not_fit_shape);
    find_extents(call, from);
    i64 first = 0;
    for (const i64 size : to.group_sizes) {
      outcome.shape.push_back(extents.picking(order.slice(first, first + size)).product());
      first += size;
    }
  }

 private:
  constexpr void find_extents(const Signature& call, const PatternSide& from) {
    Ints known = Ints::filled(from.count, -1);
    for (const Argument& argument : call) {
      if (argument.key != Key::given) continue;
      const int name = from.find(argument.text);
      outcome = outcome.needs(name >= 0, Problem::unexpected_argument)
                    .needs(argument.values[0] >= 0, Problem::tag_value_out_of_range);
      if (name < 0) continue;
      outcome = outcome.needs(known[name] == -1, Problem::repeated_tag);
      known[name] = argument.values[0];
    }
    for (int i = 0; i < from.group_sizes.size(); ++i) {
      const Outcome group =
          with_elements({{}, known.slice(extents.size(), extents.size() + from.group_sizes[i])}, call.shape()[i]);
      outcome = outcome.needs(group.problem == Problem::none, Problem::pattern_does_not_fit_shape);
      extents = extents + group.shape;
    }
  }
};

namespace calls {

struct rearrange {
  static constexpr const char* name = "rearrange";
  static constexpr Syntax syntax{.required = {Key::pattern}, .optional = {Key::given}};
  static constexpr Outcome rule(const Signature& call) { return Rearrangement(call).outcome; }
  TINYGRAD_API static Lowering lower;
};

}  // namespace calls
}  // namespace tinygrad::detail
