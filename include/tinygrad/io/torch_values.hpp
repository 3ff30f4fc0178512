// What the objects of a checkpoint's pickle are: tensors, containers to look into, or something else.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tinygrad/io/messages.hpp"
#include "tinygrad/io/pickle_objects.hpp"

namespace tinygrad::detail::io::checkpoint {

using pickle::Id;
using pickle::Kind;
using pickle::Object;
using pickle::Pickle;

/// The name of a function or class; empty if it is computed.
inline std::string_view name_of_global(const Pickle& objects, const Object& global) {
  if (global.kind == Kind::global) return global.text;
  if (global.kind != Kind::persistent) return {};
  // Old files keep a module's class with its source: ("module", class, ...), or (class, ...) in a tar archive.
  const Object& key = objects.item(global, 0);
  const Object& named = objects.item(key, objects.item(key, 0).text == "module" ? 1 : 0);
  return named.kind == Kind::global ? named.text : std::string_view();
}

/// Protocols 0 and 1 make an object as `_reconstructor(class, built-in base, the base's value)`.
inline bool is_reconstructed(const Pickle& objects, const Object& call) {
  const std::string_view callee = objects.item(call, pickle::callee).text;
  return callee == "copy_reg._reconstructor" || callee == "copyreg._reconstructor";
}

/// The function or class that a call makes its result with; empty for other objects.
inline std::string_view maker_of(const Pickle& objects, const Object& object) {
  if (object.kind != Kind::call) return {};
  const Object& first_argument = objects.item(objects.item(object, pickle::arguments), 0);
  return name_of_global(objects,
                        is_reconstructed(objects, object) ? first_argument : objects.item(object, pickle::callee));
}

/// Whether it stands for elements outside the pickle: a storage, or in a tar archive also a whole tensor.
inline bool is_stored_outside(const Pickle& objects, const Object& object) {
  return object.kind == Kind::persistent && name_of_global(objects, object).empty();
}

/// The classes that wrapped a tensor before PyTorch 0.4.1.
inline bool is_old_wrapper(std::string_view maker) {
  return maker == "torch.nn.parameter.Parameter" || maker == "torch.autograd.variable.Variable";
}

/// Such as torch.FloatTensor and torch.cuda.HalfTensor.
inline bool is_old_tensor_class(std::string_view maker) {
  if (!maker.starts_with("torch.") || !maker.ends_with("Tensor")) return false;
  const std::string_view home = maker.substr(0, maker.rfind('.'));
  return home == "torch" || home == "torch.cuda";
}

/// Whether it is a tensor of any kind, or a bare storage.
inline bool is_tensor(const Pickle& objects, const Object& object) {
  const std::string_view maker = maker_of(objects, object);
  return maker.starts_with("torch._utils._rebuild_") || maker.starts_with("torch._tensor._rebuild_") ||
         maker.starts_with("torch.tensor._rebuild_") || is_old_wrapper(maker) || is_old_tensor_class(maker) ||
         is_stored_outside(objects, object);
}

/// The members of a container.
struct Members {
  enum class Style : std::uint8_t {
    none,        ///< it is no container
    positional,  ///< values
    keyed,       ///< keys and values in turn
    pairs,       ///< a sequence of a key and a value for each
  };

  Style style = Style::none;
  const Object* holder = nullptr;  ///< whose items they are
};

inline bool is_sequence(const Object& object) { return object.kind == Kind::list || object.kind == Kind::tuple; }
inline bool is_pair(const Object& object) { return is_sequence(object) && object.items.size() == 2; }

inline Members plain_members_of(const Object& object) {
  if (object.kind == Kind::dict) return {Members::Style::keyed, &object};
  return is_sequence(object) ? Members{Members::Style::positional, &object} : Members{};
}

/// A pickle does not say what a class derives from, so a container of another class is known by how it is rebuilt.
inline Members members_of(const Pickle& objects, const Object& object) {
  if (object.kind != Kind::call) return plain_members_of(object);
  const Object& arguments = objects.item(object, pickle::arguments);
  const Object& state = objects.item(object, pickle::state);

  // Most that derive from dict or list are made empty and then filled.
  if (object.items[pickle::filling] != pickle::nothing) return plain_members_of(objects.item(object, pickle::filling));

  // Those that derive from UserDict or UserList keep a plain one as their only attribute.
  const bool wraps_data = state.kind == Kind::dict && state.items.size() == 2 && objects.item(state, 0).text == "data";
  if (wraps_data && !maker_of(objects, object).ends_with("Namespace")) return plain_members_of(objects.item(state, 1));

  if (is_reconstructed(objects, object)) return plain_members_of(objects.item(arguments, 2));

  const bool is_named_tuple = object.skips_init && !arguments.items.empty() && state.kind == Kind::ignored;
  if (is_named_tuple) return plain_members_of(arguments);

  // Others are made from a dict, as a Counter is, or from pairs, as Python 2's OrderedDict is.
  if (arguments.items.size() != 1) return {};
  const Object& source = objects.item(arguments, 0);
  if (source.kind == Kind::dict) return plain_members_of(source);
  const bool has_pairs = source.kind == Kind::list && is_pair(objects.item(source, 0));
  return has_pairs ? Members{Members::Style::pairs, &source} : Members{};
}

/// Worded to follow "is".
inline std::string description_of(const Pickle& objects, const Object& object) {
  switch (object.kind) {
    case Kind::ignored: return "a number, a bool or None";
    case Kind::integer: return "an integer";
    case Kind::string: return "a string";
    case Kind::tuple: return "a tuple";
    case Kind::list: return "a list";
    case Kind::set: return "a set";
    case Kind::dict: return "a dict";
    case Kind::call: break;
    default: return "the Python name " + in_quotes(name_of_global(objects, object));
  }
  const std::string_view maker = maker_of(objects, object);
  if (maker.starts_with("numpy.")) return "a NumPy value";
  return maker.empty() ? "a Python object" : text_of("a Python object (", in_quotes(maker), ')');
}

}  // namespace tinygrad::detail::io::checkpoint
