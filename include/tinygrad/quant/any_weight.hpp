// The members of a quantised layer. What they hold, and under which names, follows from what is loaded into them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tinygrad.hpp>

#include "tinygrad/quant/quantized_ops.hpp"

namespace tinygrad::detail::quant {

inline Var no_elements(DType dtype) { return placed(ops::zeros({0}, dtype)); }

inline bool has_elements(const Ref<Cell>& cell) { return read(cell).numel() > 0; }

/// A float matrix, a packed one, or none. Copies share it, in whichever form it takes later.
class AnyWeight {
 public:
  /// Holds none, and need not be in a state.
  AnyWeight(i64 rows, i64 columns) : shape_{rows, columns} {}

  explicit AnyWeight(const Var& start) : shape_(start.shape()), is_required_(true) {
    replace_contents(holding(start, true));
  }

  [[nodiscard]] bool is_present() const { return has_elements(floats_) || has_elements(codes_); }

  [[nodiscard]] const Encoding& encoding() const {
    if (has_elements(codes_)) return *encoding_with_shapes(matrix(), shape_[0], shape_[1]);
    return *float_encoding(read(floats_).dtype());
  }

  /// float32. Unless that is what it holds, each reader decodes what it needs.
  [[nodiscard]] Var values() const {
    if (has_elements(codes_)) return Unpacked(matrix(), encoding(), shape_[0]).weights();
    if (!is_present()) fail("weight", "has not been loaded");
    const Var floats = read(floats_);
    return floats.dtype() == DType::f32 ? floats : recomputed(ops::cast(floats, DType::f32));
  }

  /// `x` times the transposed matrix, as float32 or float64. Like `Linear`, it rounds float32 weights to a narrow `x`.
  [[nodiscard]] Var product(const Var& x, bool rounds_activations) const {
    const Var wide = ops::cast(x, computed_as(x.dtype()));
    if (has_elements(codes_)) return quantized_product(wide, matrix(), encoding(), shape_[0], rounds_activations);
    const bool is_mixed = is_narrow_float(x.dtype()) && encoding().dtype == DType::f32;
    return ops::matmul(wide, is_mixed ? ops::cast(values(), x.dtype()) : values(), true);
  }

  void convert(nn::WeightFormat format) const {
    if (!is_present() || format == encoding().format) return;
    const Encoding& wanted = encoding_of(format);
    const Var floats = ops::contiguous(detach(values()));
    if (wanted.is_quantized()) return replace_contents(holding(quantized(floats, wanted)));
    replace_contents(holding(ops::cast(floats, wanted.dtype), learns()));
  }

  void tinygrad_visit(Visitor& visitor) const {
    visitor.visit_unless_empty("", floats_);
    visitor.visit_unless_empty("codes", codes_);
    visitor.visit_unless_empty("scales", scales_);
    visitor.visit_unless_empty("multipliers", multipliers_);
  }

  void tinygrad_adopt(const std::string& name, Adoption& adoption) const {
    const std::string prefix = name.empty() ? name : name + '.';
    if (const AnyTensor* const given = adoption.take(name)) return adopt_matrix(name, *given, adoption);
    if (adoption.state.contains(prefix + "codes")) return adopt_packed(prefix, adoption);
    if (is_required_) {
      adoption.missing.push_back(name);
    } else {
      adoption.if_absent.append(holding(no_elements(DType::f32), false));
    }
  }

 private:
  static const Encoding* float_encoding(DType dtype) {
    for (const Encoding& each : encodings) {
      if (!each.is_quantized() && each.dtype == dtype) return &each;
    }
    return nullptr;
  }

  [[nodiscard]] PackedMatrix matrix() const { return {read(codes_), read(scales_), read(multipliers_)}; }

  /// Floats that were frozen stay so.
  [[nodiscard]] bool learns() const { return !has_elements(floats_) || requires_grad(floats_); }

  [[nodiscard]] Replacements holding(const Var& floats, bool is_learned) const {
    return {{floats_, floats, is_learned},
            {codes_, no_elements(DType::i32)},
            {scales_, no_elements(DType::f16)},
            {multipliers_, no_elements(DType::i8)}};
  }

  [[nodiscard]] Replacements holding(const PackedMatrix& given) const {
    return {{floats_, no_elements(DType::f32)},
            {codes_, given.codes},
            {scales_, given.scales},
            {multipliers_, given.multipliers}};
  }

  void adopt_matrix(const std::string& name, const AnyTensor& given, Adoption& adoption) const {
    if (!adoption.fits_floats(name, given, shape_)) return;
    adoption.conversions.push_back([this, &given] {
      const StoredBlocks* const stored = FileTensor::blocks_of(given);
      if (stored != nullptr && stored->encoding().is_quantized()) return holding(packed(*stored));
      if (stored != nullptr) {
        const DType dtype = stored->encoding().dtype;
        const io::Allocation memory = allocate_weights(shape_.product() * bytes_of(dtype));
        decode(*stored, memory.start);
        return holding(wrapped(dtype, shape_, memory), learns());
      }
      const Var floats = ops::unshared(detach(var_of(given)));
      return holding(float_encoding(floats.dtype()) != nullptr ? floats : ops::cast(floats, DType::f32), learns());
    });
  }

  void adopt_packed(const std::string& prefix, Adoption& adoption) const {
    const auto part = [&](const char* name, DType dtype) {
      const AnyTensor* const given = adoption.take(prefix + name);
      return given != nullptr ? ops::unshared(detach(var_of(*given))) : no_elements(dtype);
    };
    const PackedMatrix given{part("codes", DType::i32), part("scales", DType::f16), part("multipliers", DType::i8)};
    if (encoding_with_shapes(given, shape_[0], shape_[1]) == nullptr) {
      adoption.misfits += text_of("\n  wrong shape: ", prefix,
                                  "codes, scales and multipliers are those of no matrix of shape ", shape_);
      return;
    }
    adoption.conversions.push_back([this, given] { return holding(given); });
  }

  Ints shape_;
  bool is_required_ = false;
  Ref<Cell> floats_ = make_cell(no_elements(DType::f32));
  Ref<Cell> codes_ = make_cell(no_elements(DType::i32));
  Ref<Cell> scales_ = make_cell(no_elements(DType::f16));
  Ref<Cell> multipliers_ = make_cell(no_elements(DType::i8));
};

/// A layer has one if the state that it was loaded from has.
template <i64 Width>
class OptionalBias {
 public:
  OptionalBias() = default;

  explicit OptionalBias(const Var& start) { replace_contents({holding(start)}); }

  [[nodiscard]] std::optional<Tensor<float, Width>> get() const {
    if (!has_elements(cell_)) return std::nullopt;
    return typed::Access::handle<Tensor<float, Width>>(cell_);
  }

  void tinygrad_visit(Visitor& visitor) const { visitor.visit_unless_empty("", cell_); }

  void tinygrad_adopt(const std::string& name, Adoption& adoption) const {
    const AnyTensor* const given = adoption.take(name);
    if (given == nullptr) {
      adoption.if_absent.push_back({cell_, no_elements(DType::f32)});
    } else if (adoption.fits_floats(name, *given, {Width})) {
      adoption.conversions.push_back([this, given] { return Replacements{holding(var_of(*given))}; });
    }
  }

 private:
  [[nodiscard]] Replacement holding(const Var& values) const {
    return {cell_, ops::unshared(ops::cast(detach(values), DType::f32)), !has_elements(cell_) || requires_grad(cell_)};
  }

  Ref<Cell> cell_ = make_cell(no_elements(DType::f32));
};

}  // namespace tinygrad::detail::quant
