// From a template's source to its syntax tree. The tree can hold more than can be rendered, since real templates use
// most of Jinja in branches for tools, which never run here.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace examples::jinja {

/// Beside each kind: what `text` holds; what the children are.
struct Node {
  enum class Kind {
    string,     ///< its value
    number,     ///< its spelling
    name,       ///< the name
    omitted,    ///< a part that the source leaves out
    list,       ///< ; items, also of a tuple
    dict,       ///< ; key, value, key, value...
    attribute,  ///< the name; object
    item,       ///< ; object, key
    slice,      ///< ; object, start, stop, step
    call,       ///< ; function, arguments...
    filter,     ///< the name; input, arguments...
    test,       ///< the name; input, arguments...
    keyword,    ///< an argument's name; its value
    unary,      ///< the operator; operand
    binary,     ///< the operator; left, right
    choice,     ///< ; condition, value, other value

    sequence,     ///< ; statements
    print,        ///< ; value
    branches,     ///< ; condition, body, condition, body..., and the body of `else` if there is one
    loop,         ///< ; target, items, condition, body, body of `else`
    jump,         ///< "break" or "continue"
    set,          ///< ; target, value
    capture,      ///< ; body, whose output is this node's value
    macro,        ///< the name
    unsupported,  ///< what to call it in the error, should it run
  };

  Kind kind;
  std::string text;
  std::vector<Node> children;
  int line;
  int height;  ///< bounded, so that walking the tree cannot overflow the stack
};

/// `source` must be UTF-8. Errors start with "line N: ".
Node parse(std::string_view source);

}  // namespace examples::jinja
