// Runs, trains and exports models from ONNX files. It needs protozero's headers. See docs/onnx.md.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tinygrad/onnx/initializers.hpp"
#include "tinygrad/onnx/named_dimensions.hpp"
#include "tinygrad/onnx/operator_table.hpp"
#include "tinygrad/onnx/recomputed_gradients.hpp"

namespace tinygrad::nn {

struct OnnxOptions {
  /// The largest size of each named dimension that one compilation is to serve.
  std::map<std::string, std::int64_t> bounds = {};
  /// How many of the latest shapes keep their plans.
  int max_plans = 16;
};

/// An input or an output, as the file declares it.
struct OnnxValue {
  std::string name;
  std::string_view dtype_name;               ///< such as "float32"
  std::vector<std::int64_t> shape;           ///< -1 where it varies
  std::vector<std::string> dimension_names;  ///< for each axis; empty where it has none
  std::string description;                   ///< such as "int64(batch, 128)"
};

/// How a named dimension of the inputs is run.
struct OnnxDimension {
  bool is_bounded = false;  ///< If so, one compilation serves all its sizes. If not, each size is planned once.
  std::string reason;       ///< why not
};

class OnnxRunner {
 public:
  explicit OnnxRunner(const std::string& path, const OnnxOptions& options = {})
      : model_(checked_model(path)),
        initializers_(*model_),
        bounds_(options.bounds.begin(), options.bounds.end()),
        max_plans_(options.max_plans) {
    if (max_plans_ < 1) detail::fail(path, "max_plans must be at least 1, got ", max_plans_);
    const std::map<std::string, OnnxDimension> named = dimensions();
    for (const auto& [name, bound] : bounds_) {
      if (!named.contains(name))
        detail::fail(path, "has no dimension ", detail::io::in_quotes(name), " to bound; its inputs are",
                     listed_inputs());
      if (bound < 1 || bound > INT32_MAX)
        detail::fail(path, "the bound of ", detail::io::in_quotes(name), " is at least 1 and fits in an int, got ",
                     bound);
    }
    if (const std::optional<StateDict> largest = bounds_.empty() ? std::nullopt : largest_inputs())
      try_bounds(checked_inputs(*largest));
  }

  /// Takes and gives tensors by the graph's own names. Threads may call it at once.
  StateDict operator()(const StateDict& inputs) const {
    const detail::Vector<Input> given = checked_inputs(inputs);
    const std::shared_ptr<Plans> plans = current_plans();
    const detail::ThreadContext& thread = detail::thread_context();
    const auto weight = [this](int value) { return weight_of(value); };
    const Start start{*model_, *plans->constants, weight};

    detail::Vector<detail::Var> results;
    if (thread.recording != 0 || (thread.training && !thread.no_grad)) {
      detail::onnx::Interpreter direct(start, false);
      for (const Input& input : given) direct.bind(input.value, input.tensor);
      results = direct.run_all();
    } else {
      results = replayed(start, *plans, given);
      if (!thread.no_grad)
        detail::onnx::RecomputedGradients::attach(results, model_, plans->constants, with_weights(given, start));
    }
    StateDict outputs;
    for (int i = 0; i < results.size(); ++i)
      outputs.emplace(model_->names[model_->graph.outputs[i]], detail::any_tensor(detail::make_cell(results[i])));
    return outputs;
  }

  /// Those that a call must give. It may also give an initializer that the file lists among the inputs.
  [[nodiscard]] std::vector<OnnxValue> inputs() const {
    std::vector<OnnxValue> values;
    for (int i = 0; i < model_->graph.inputs.size(); ++i) {
      if (!initializers_.has(model_->graph.inputs[i])) values.push_back(described(declared_input(i)));
    }
    return values;
  }

  [[nodiscard]] std::vector<OnnxValue> outputs() const {
    std::vector<OnnxValue> values;
    for (const detail::onnx::ValueProto& output : model_->declared().outputs) values.push_back(described(output));
    return values;
  }

  /// By name. While some dimension has no bound, the first call may find that another's does not pass.
  [[nodiscard]] std::map<std::string, OnnxDimension> dimensions() const {
    const std::shared_ptr<Plans> plans = current_plans();
    std::map<std::string, OnnxDimension> named;
    for (const OnnxValue& input : inputs()) {
      for (const std::string& name : input.dimension_names) {
        const std::string reason = bounds_.contains(name) ? plans->dimensions.reason(name) : "it has no bound";
        if (!name.empty()) named[name] = {reason.empty(), reason};
      }
    }
    return named;
  }

  /// How often each operator occurs, with functions written out.
  [[nodiscard]] std::map<std::string, int> operators() const {
    std::map<std::string, int> counts;
    for (const detail::onnx::Node* node : model_->all_nodes) ++counts[std::string(node->type)];
    return counts;
  }

  [[nodiscard]] std::int64_t opset() const { return model_->proto.opset; }

  /// The step takes the inputs and gives the outputs in the graph's order. Without `examples` their shapes are the
  /// file's. A dimension whose bound passes is a bounded axis in C too.
  template <class Model>
  requires std::same_as<std::remove_cvref_t<Model>, OnnxRunner>
  friend ExportReport export_c(Model&& model, const ExportOptions& options, const StateDict& examples) {
    return model.exported(options, examples);
  }

  void tinygrad_visit(detail::Visitor& visitor) const {
    for (const detail::onnx::Initializer& each : model_->initializers) {
      if (each.is_named) visitor.visit(model_->names[each.value], initializers_.tensor(each.value));
    }
  }

 private:
  using Input = detail::onnx::Input;
  using Start = detail::onnx::Start;

  /// All that was planned with one version of the constants.
  struct Plans {
    explicit Plans(const OnnxRunner& runner)
        : version(runner.initializers_.version()),
          constants(std::make_shared<detail::onnx::Constants>(runner.initializers_.constants())),
          stages(*runner.model_, runner.max_plans_),
          dimensions(*runner.model_, runner.bounds_) {}

    detail::Vector<detail::u64> version;
    std::shared_ptr<const detail::onnx::Constants> constants;
    detail::onnx::StagePlans stages;
    detail::onnx::NamedDimensions dimensions;
  };

  /// A copy plans anew, as it may be on its way to being a clone, with tensors of its own.
  struct OwnPlans {
    OwnPlans() = default;
    OwnPlans(const OwnPlans& /*other*/) {}
    OwnPlans(OwnPlans&& other) noexcept : plans(std::move(other.plans)) {}
    OwnPlans& operator=(OwnPlans other) noexcept { return plans = std::move(other.plans), *this; }
    ~OwnPlans() = default;

    std::mutex mutex;
    std::shared_ptr<Plans> plans;
  };

  static std::shared_ptr<const detail::onnx::LinkedModel> checked_model(const std::string& path) {
    const auto model = std::make_shared<detail::onnx::LinkedModel>();
    model->path = path;
    model->file = detail::io::map_file(path);
    detail::onnx::Linker::link(*model);
    detail::onnx::SupportCheck::run(*model);
    return model;
  }

  std::shared_ptr<Plans> current_plans() const {
    const std::lock_guard lock(own_.mutex);
    if (!own_.plans || own_.plans->version != initializers_.version()) own_.plans = std::make_shared<Plans>(*this);
    return own_.plans;
  }

  [[nodiscard]] detail::Var weight_of(int value) const {
    return initializers_.has(value) ? detail::var_of(initializers_.tensor(value)) : detail::Var();
  }

  [[nodiscard]] const detail::onnx::ValueProto& declared_input(int position) const {
    return detail::item(model_->declared().inputs, position);
  }

  [[nodiscard]] OnnxValue described(const detail::onnx::ValueProto& declared) const {
    OnnxValue value{std::string(declared.name),
                    detail::onnx::element_type(declared.type).name,
                    {},
                    {},
                    type_in_words(declared, bounds_)};
    for (const auto& [extent, name] : declared.shape) {
      value.shape.push_back(std::max<std::int64_t>(extent, -1));
      value.dimension_names.emplace_back(extent < 0 ? name : "");
    }
    return value;
  }

  [[nodiscard]] std::string listed_inputs() const {
    std::string list;
    for (const OnnxValue& input : inputs())
      list += detail::text_of("\n  ", detail::io::in_quotes(input.name), ": ", input.description);
    return list;
  }

  [[nodiscard]] detail::Vector<Input> checked_inputs(const StateDict& inputs) const {
    using detail::io::in_quotes;
    for (const auto& [name, tensor] : inputs) {
      if (std::ranges::count(model_->declared().inputs, name, &detail::onnx::ValueProto::name) == 0)
        detail::fail(model_->path, "has no input ", in_quotes(name), "; its inputs are", listed_inputs());
    }
    detail::Vector<Input> given;
    for (int i = 0; i < model_->graph.inputs.size(); ++i) {
      const detail::onnx::ValueProto& declared = declared_input(i);
      const auto found = inputs.find(std::string(declared.name));
      if (found == inputs.end() && initializers_.has(model_->graph.inputs[i])) continue;
      if (found == inputs.end())
        detail::fail(model_->path, "needs the input ", in_quotes(declared.name), ", as ",
                     type_in_words(declared, bounds_));
      const detail::Var x = detail::var_of(found->second);
      if (!fits(x, declared, bounds_)) {
        detail::fail(model_->path, "the input ", in_quotes(declared.name), " must be ",
                     type_in_words(declared, bounds_), ", got ", x.dtype(), shape_in_words(shape_with_bounds(x)));
      }
      given.push_back({model_->graph.inputs[i], x});
    }
    return given;
  }

  [[nodiscard]] detail::Vector<Input> with_weights(const detail::Vector<Input>& given, const Start& start) const {
    detail::Vector<Input> sources;
    for (const detail::onnx::Initializer& each : model_->initializers) {
      if (!start.constants[each.value]) sources.push_back({each.value, weight_of(each.value)});
    }
    sources.append(given);  // One that stands in for an initializer is bound last.
    return sources;
  }

  /// Zeros for each input, as large as its bounds allow. Nothing if they and the file leave a size or a type open.
  [[nodiscard]] std::optional<StateDict> largest_inputs() const {
    StateDict zeros;
    for (int i = 0; i < model_->graph.inputs.size(); ++i) {
      const detail::onnx::ValueProto& declared = declared_input(i);
      if (initializers_.has(model_->graph.inputs[i])) continue;
      if (!declared.has_shape || declared.type == 0) return std::nullopt;
      detail::Vector<detail::i64> shape;
      for (const auto& [extent, name] : declared.shape) {
        if (extent < 0 && !bounds_.contains(name)) return std::nullopt;
        shape.push_back(extent < 0 ? bounds_.find(name)->second : extent);
      }
      const detail::Var x =
          detail::ops::zeros(detail::onnx::checked_shape(shape), *detail::onnx::element_type(declared.type).dtype);
      zeros.emplace(declared.name, detail::any_tensor(detail::make_cell(x)));
    }
    return zeros;
  }

  void try_bounds(const detail::Vector<Input>& samples) const {
    const std::shared_ptr<Plans> plans = current_plans();
    plans->dimensions.try_bounds({*model_, *plans->constants, [this](int value) { return weight_of(value); }}, samples);
  }

  [[nodiscard]] ExportReport exported(const ExportOptions& options, const StateDict& examples) const {
    const detail::Vector<Input> fixed =
        checked_inputs(examples.empty() ? largest_inputs().value_or(examples) : examples);
    try_bounds(fixed);
    const detail::onnx::NamedDimensions& named = current_plans()->dimensions;
    const detail::Vector<Input> given = named.bounded(fixed, named.serving(fixed));
    detail::Cells arguments;
    for (const Input& input : given) arguments.push_back(detail::make_cell(input.tensor));
    const auto step = [&](const detail::Cells& stand_ins) {
      StateDict inputs;
      for (int i = 0; i < given.size(); ++i)
        inputs.emplace(model_->names[given[i].value], detail::any_tensor(stand_ins[i]));
      const StateDict results = (*this)(inputs);
      detail::Cells cells;
      for (const OnnxValue& output : outputs()) cells.push_back(detail::cell_of(results.at(output.name)));
      return cells;
    };
    const NoGrad no_grad;
    const TensorNames names = named_cells(options.names).empty() ? TensorNames(get_state_dict(*this)) : options.names;
    return detail::export_recorded({options.path, named_cells(names), options.target, options.weights, options.timing,
                                    options.main, options.threads, options.prepare},
                                   arguments, step);
  }

  static detail::Vector<detail::Var> replayed(const Start& start, Plans& plans, const detail::Vector<Input>& given) {
    const bool has_own_bounds = any_of(given, [](const Input& input) { return input.tensor.is_bounded(); });
    const detail::onnx::Sizes bounds = plans.dimensions.serving(given);
    if (bounds.empty() || has_own_bounds) return plans.stages.run(start, given);
    try {
      detail::Vector<detail::Var> results = plans.stages.run(start, plans.dimensions.bounded(given, bounds));
      for (detail::Var& x : results) x = detail::onnx::without_padding(x);
      return results;
    } catch (const detail::onnx::BadData&) {
      throw;
    } catch (const Error&) {
      // If the inputs are at fault, this says so. If it passes, a bound is.
      detail::Vector<detail::Var> results = plans.stages.run(start, given);
      plans.dimensions.try_bounds(start, given);
      return results;
    }
  }

  std::shared_ptr<const detail::onnx::LinkedModel> model_;
  detail::onnx::Initializers initializers_;
  detail::onnx::Sizes bounds_;
  int max_plans_;
  mutable OwnPlans own_;
};

}  // namespace tinygrad::nn
