// What an operator is given: a node's inputs as lazy values, its attributes, and a way to the values that decide
// shapes.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/calls/apply.hpp"
#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/reduce.hpp"
#include "tinygrad/onnx/folding.hpp"
#include "tinygrad/onnx/linked_model.hpp"
#include "tinygrad/onnx/requirements.hpp"

namespace tinygrad::detail::onnx {

/// Thrown in a recording by a node that needs a computed tensor on the host.
struct NeedsValue {};

/// Neighbouring axes that the model sees as one.
struct JoinedAxes {
  int first = 0;
  int count = 1;

  friend bool operator==(const JoinedAxes&, const JoinedAxes&) = default;
};

/// What a node may ask of the run that it is part of.
class Run {
 public:
  virtual ~Run() = default;

  /// The results of a graph that is an attribute.
  virtual Vector<Var> evaluate(const Graph& graph, const Vector<Var>& inputs) = 0;

  /// Has the run fail with `message` unless all of `conditions` are true.
  virtual void check(const Var& conditions, const std::string& message) = 0;

  /// Empty if the run does not have it, as after a stage that had no further use for it.
  virtual Var value(int number) = 0;
  /// Null for an input and for an initializer.
  [[nodiscard]] virtual const Node* maker_of(int value) const = 0;

  bool may_compute = false;  ///< whether the host can wait for a tensor's elements
  bool has_drawn = false;    ///< from the library's generator
  Folder folder;
  HashMap<const Value*, JoinedAxes> joined_axes;
};

/// A call of one of the library's operations, checked by its own rule.
template <class Operation, class... Arguments>
Var checked(const Arguments&... arguments) {
  const Given given[] = {Given(arguments)...};
  return apply(operation_of<Operation>, {given, sizeof...(Arguments)});
}

inline Given along(i64 axis) { return {Key::axis, {axis}}; }

class NodeCall {
 public:
  NodeCall(Run& part_of, const Node& called, Vector<Var> given)
      : run(part_of), node(called), inputs(std::move(given)), outputs(called.outputs.size()) {}

  /// Empty if it is left out.
  Var operator[](int position) const { return position < inputs.size() ? inputs[position] : Var(); }

  /// The same in the type that it is computed in, which for a narrow float is float32.
  [[nodiscard]] Var working(int position) const {
    const Var x = (*this)[position];
    return x ? ops::cast(x, computed_as(x.dtype())) : x;
  }

  /// Input `position`, which must have from `least` to `most` axes.
  [[nodiscard]] Var ranked(int position, int least, int most = Ints::capacity) const {
    Var x = (*this)[position];
    require(static_cast<bool>(x), "needs input ", position);
    require(x.rank() >= least && x.rank() <= most, "input ", position, " needs ", least,
            least == most ? "" : " or more", " axes, got shape ", shape_in_words(shape_with_bounds(x)));
    return x;
  }

  [[nodiscard]] bool wants(int output) const { return output < outputs.size() && node.outputs[output] != absent; }

  /// Sets an output other than the first, which the operator returns.
  void also(int output, const Var& value) {
    if (output < outputs.size()) outputs[output] = value;
  }

  // Attributes. Their kinds were checked when the model was loaded. One that has no default is required.

  [[nodiscard]] bool has(std::string_view name) const { return node.find(name) != nullptr; }

  [[nodiscard]] const Attribute& attribute(std::string_view name) const {
    require(has(name), "needs the attribute ", name);
    return *node.find(name);
  }

  [[nodiscard]] i64 integer(std::string_view name) const { return attribute(name).proto->integers[0]; }
  [[nodiscard]] i64 integer(std::string_view name, i64 usual) const { return has(name) ? integer(name) : usual; }
  [[nodiscard]] bool flag(std::string_view name, bool usual = false) const {
    return has(name) ? integer(name) != 0 : usual;
  }
  [[nodiscard]] double real(std::string_view name, double usual) const {
    return has(name) ? attribute(name).proto->reals[0] : usual;
  }
  [[nodiscard]] std::string_view text(std::string_view name, std::string_view usual) const {
    return has(name) ? attribute(name).proto->texts[0] : usual;
  }
  [[nodiscard]] Vector<i64> integers(std::string_view name, const Vector<i64>& usual = {}) const {
    return has(name) ? attribute(name).proto->integers : usual;
  }
  [[nodiscard]] DType type(std::string_view name, DType usual) const {
    return integer(name, 0) != 0 ? *element_type(integer(name)).dtype : usual;
  }

  // Inputs on the host. If one has to be computed, the model is cut into stages here.

  /// All of its elements, however many. Later stages are planned without regard to them.
  [[nodiscard]] Ref<const Known> data_of(const Var& x) const {
    require(static_cast<bool>(x), "lacks an input that it needs");
    if (Ref<const Known> known = run.folder.known(x)) return known;
    if (!run.may_compute) throw NeedsValue();
    require(x.numel() < highest_of(DType::i32).bits, "cannot read ", x.numel(), " elements on the host");
    return Ref<const Known>::make(Known::in_memory(x.dtype(), real_shape(x), host_view(x).get()));
  }

  /// Elements that decide shapes, and may be lengths. Later stages are planned for these very ones.
  [[nodiscard]] Vector<Element> extents(const Var& x) const {
    require(!x || x.numel() <= Known::most_elements, "needs at most ", Known::most_elements,
            " values to decide a shape");
    const Ref<const Known> known = data_of(x);
    run.folder.note(x, known);
    return known->elements;
  }

  [[nodiscard]] Vector<Number> numbers(const Var& x) const {
    Vector<Number> values;
    for (const Element& element : extents(x)) {
      require(!element.varies(), "needs a fixed number where it gets a length");
      values.push_back(element.number);
    }
    return values;
  }

  [[nodiscard]] Number number(const Var& x) const {
    const Vector<Number> values = numbers(x);
    require(values.size() == 1, "needs one value where it gets ", values.size());
    return values[0];
  }

  [[nodiscard]] i64 whole_number(int position) const { return number((*this)[position]).as(DType::i64).bits; }

  /// What older opsets have in an attribute, and newer ones in an input. Empty if there is neither.
  [[nodiscard]] Vector<i64> list(std::string_view name, int position) const {
    if (!(*this)[position]) return integers(name);
    require(!has(name), "has ", name, " both as an attribute and as an input");
    Vector<i64> values;
    for (const Number value : numbers((*this)[position])) values.push_back(value.as(DType::i64).bits);
    return values;
  }

  /// A tensor of these numbers, which later nodes can fold.
  template <class T>
  [[nodiscard]] Var constant(DType dtype, const Ints& extents, const Vector<T>& values) const {
    Known known{dtype, extents, {}};
    for (const T value : values) known.elements.push_back({Number(value).as(dtype)});
    return run.folder.constant(Ref<const Known>::make(std::move(known)));
  }

  /// `indices` counted from the front of `axis` of `x`. One that lies outside fails the run.
  [[nodiscard]] Var positions(const Var& indices, const Var& x, i64 axis) const {
    require(is_integer(indices.dtype()), "needs integers as indices, got ", indices.dtype());
    Var counted = ops::from_end(indices, x, axis);
    run.check((counted >= 0) & (counted < ops::extent_along(x, axis)),
              text_of("an index lies outside axis ", axis, " of shape ", shape_in_words(shape_with_bounds(x))));
    return counted;
  }

  Run& run;
  const Node& node;
  Vector<Var> inputs;
  Vector<Var> outputs;
};

/// Which axes of an operator's inputs may be bounded.
enum class Bounded : std::uint8_t {
  none,
  batch,
  any,
  elementwise,  ///< any, and joined axes at the front pass by themselves
  joined,       ///< any, and its rule knows of joined axes in its first input
};

struct Operator {
  static constexpr int any = 1 << 20;

  std::string_view name;
  int first_opset;
  int least_inputs;
  int most_inputs;
  int most_outputs;
  Bounded bounded;
  /// Such as "axis:i mode:s=constant|edge pads:I@2-10". The kinds are i, f and s, lists of those in capitals, t for a
  /// tensor, g for a graph, and T for an element type. After `=` come the only values, and after `@` the opsets.
  std::string_view attributes;
  Var (*lower)(NodeCall&);
  unsigned settings = 0;  ///< a bit for each input that holds a setting or a statistic, which training must not change
};

/// For `Operator::settings`: the inputs from `first` on.
constexpr unsigned inputs_from(int first) { return ~0U << first; }

}  // namespace tinygrad::detail::onnx
