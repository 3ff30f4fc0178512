// What makes a struct a module: a list of its members, through which the library reaches every tensor by name.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tinygrad/tensor/any_tensor.hpp"

/// Lists the tensors and sub-modules of `Name`. A member may also be a `std::array`, `vector`, `tuple`, `optional` or
/// string-keyed `map` of them.
#define TINYGRAD_MODULE(Name, ...)                                           \
  void tinygrad_visit(::tinygrad::detail::Visitor& tinygrad_visitor) const { \
    tinygrad_visitor(#__VA_ARGS__ __VA_OPT__(, ) __VA_ARGS__);               \
  }                                                                          \
  friend class ::tinygrad::detail::Visitor

namespace tinygrad::detail {

struct Adoption;

/// Calls an action with the dotted name and the handle of each tensor, in the order listed.
class Visitor {
 public:
  using Action = Closure<void(const std::string&, const Ref<Cell>&)>;

  explicit Visitor(Action on_member, Action on_borrowed = {})
      : action_(std::move(on_member)), on_borrowed_(std::move(on_borrowed)) {}

  /// Handles to another module's tensors. They are no part of this one's state, but a joint clone redirects them.
  void borrows(const std::vector<AnyTensor>& tensors) const {
    if (!on_borrowed_) return;
    for (const AnyTensor& tensor : tensors) on_borrowed_(path_, cell_of(tensor));
  }

  /// A tensor that the module has in some of its forms only, and that has no elements in the others.
  void visit_unless_empty(std::string_view name, const Ref<Cell>& cell) const {
    if (visits_empty || read(cell).numel() > 0) action_(path_to(name), cell);
  }

  /// `names` holds a name for each member, between commas.
  template <class... Members>
  void operator()([[maybe_unused]] std::string_view names, const Members&... members) {
    (visit(take_name(names), members), ...);
  }

  template <class Member>
  void visit(std::string_view name, const Member& member) {
    const Override inside(path_, path_to(name));
    if constexpr (requires { member.tinygrad_adopt(path_, *adoption); }) {
      if (adoption != nullptr) return member.tinygrad_adopt(path_, *adoption);
    }
    if constexpr (TensorHandle<Member> || std::is_same_v<Member, AnyTensor>) {
      action_(path_, cell_of(member));
    } else if constexpr (requires { member.tinygrad_visit(*this); }) {
      member.tinygrad_visit(*this);
    } else if constexpr (requires { member.has_value(); }) {
      if (member.has_value()) visit("", *member);
    } else if constexpr (requires { typename Member::mapped_type; }) {
      for (const auto& [key, value] : member) visit(text_of(key), value);
    } else if constexpr (requires { member.begin(); }) {
      std::size_t position = 0;
      for (const auto& each : member) visit(text_of(position++), each);
    } else if constexpr (requires { std::tuple_size<Member>::value; }) {
      [[maybe_unused]] std::size_t position = 0;
      std::apply([&](const auto&... each) { (this->visit(text_of(position++), each), ...); }, member);
    } else {
      static_assert(std::is_same_v<Member, tag::absent>,
                    "a module's members are tensors, structs with TINYGRAD_MODULE, or containers of them");
    }
  }

  bool visits_empty = false;
  Adoption* adoption = nullptr;  ///< in a load; members that have a `tinygrad_adopt` then get this, and no visit

 private:
  [[nodiscard]] std::string path_to(std::string_view name) const {
    return path_.empty() || name.empty() ? text_of(path_, name) : text_of(path_, '.', name);
  }

  static std::string_view take_name(std::string_view& names) {
    names.remove_prefix(names.find_first_not_of(", "));
    const std::string_view name = names.substr(0, names.find_first_of(", "));
    names.remove_prefix(name.size());
    return name;
  }

  Action action_;
  Action on_borrowed_;
  std::string path_;
};

}  // namespace tinygrad::detail
