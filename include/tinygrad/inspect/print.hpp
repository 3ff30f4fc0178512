// Tensors as text, laid out as NumPy's `print` does with its default options.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "tinygrad/base/element.hpp"
#include "tinygrad/engine/host.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline double rounded_to(double x, DType dtype) {
  if (dtype == DType::f16) return half(static_cast<float>(x));
  if (dtype == DType::bf16) return bfloat16(static_cast<float>(x));
  return dtype == DType::f32 ? static_cast<float>(x) : x;
}

/// A finite float in decimal.
struct Decimal {
  std::string whole;
  std::string fraction;
  std::string exponent;  ///< with its sign and two digits or more; empty if positional

  /// With exactly `places` digits after the point.
  static Decimal exact(double x, bool scientific, int places) {
    char letters[400];
    const auto format = scientific ? std::chars_format::scientific : std::chars_format::fixed;
    const std::string text(letters, std::to_chars(letters, std::end(letters), x, format, places).ptr);
    const std::size_t e = std::min(text.find('e'), text.size());
    const std::size_t point = std::min(text.find('.'), e);
    return {text.substr(0, point), point < e ? text.substr(point + 1, e - point - 1) : "",
            scientific ? text.substr(e + 1) : ""};
  }

  /// With the fewest digits that tell `x` from its neighbours in `dtype`, but at most `most_places` after the point.
  /// They are always the nearest ones; at a few powers of two NumPy saves a digit by rounding up instead.
  static Decimal shortest(double x, DType dtype, bool scientific, int most_places) {
    Decimal found;
    for (int places = 0; places <= most_places; ++places) {
      found = exact(x, scientific, places);
      const std::string text = found.whole + "." + found.fraction + (scientific ? "e" + found.exponent : "");
      double read_back = 0;
      std::from_chars(text.data(), text.data() + text.size(), read_back);
      if (rounded_to(read_back, dtype) == x) break;
    }
    found.fraction.erase(found.fraction.find_last_not_of('0') + 1);
    return found;
  }
};

inline std::string word_for(Number x) {
  if (x.dtype == DType::boolean) return x.bits != 0 ? "True" : "False";
  if (x.is_nan()) return "nan";
  if (is_float(x.dtype)) return x.bits < 0 ? "-inf" : "inf";
  return is_signed(x.dtype) ? text_of(x.bits) : text_of(static_cast<u64>(x.bits));
}

/// From here on, a float has too few digits to be written out in full.
inline double scientific_from(DType dtype, double most) {
  return dtype == DType::f64 ? most : dtype == DType::f32 ? 1e6 : 1e3;
}

inline std::string scalar_text(Number x, DType dtype) {
  if (!is_float(dtype) || !is_finite(x)) return word_for(x);
  const double size = std::abs(x.real());
  const bool scientific = size != 0 && (size < 1e-4 || size >= scientific_from(dtype, 1e16));
  const auto [whole, fraction, exponent] = Decimal::shortest(x.real(), dtype, scientific, 24);
  if (scientific) return whole + (fraction.empty() ? "" : ".") + fraction + "e" + exponent;
  return whole + "." + (fraction.empty() ? "0" : fraction);
}

/// The finite ones of `values`, with their points in line. The others stay empty.
inline Vector<std::string> aligned_floats(const Vector<Number>& values, DType dtype) {
  constexpr int most_places = 8;
  double largest = 0;
  double smallest = 0;
  for (const Number x : values) {
    const double size = is_finite(x) ? std::abs(x.real()) : 0;
    largest = std::max(largest, size);
    if (size > 0 && (smallest == 0 || size < smallest)) smallest = size;
  }
  const bool scientific =
      largest > 0 && (largest >= scientific_from(dtype, 1e8) || smallest < rounded_to(1e-4, dtype) ||
                      rounded_to(largest / smallest, dtype) > 1000);
  Vector<Decimal> decimals;
  std::size_t places = 0;
  std::size_t exponent_width = 0;
  for (const Number x : values) {
    decimals.push_back(is_finite(x) ? Decimal::shortest(x.real(), dtype, scientific, most_places) : Decimal{});
    places = std::max(places, decimals.back().fraction.size());
    exponent_width = std::max(exponent_width, decimals.back().exponent.size());
  }
  Vector<std::string> words(values.size());
  for (int i = 0; i < values.size(); ++i) {
    if (!is_finite(values[i])) continue;
    auto [whole, fraction, exponent] =
        scientific ? Decimal::exact(values[i].real(), true, static_cast<int>(places)) : decimals[i];
    fraction.resize(places, ' ');
    words[i] = text_of(whole, '.', fraction);
    if (scientific) words[i] += "e" + exponent.insert(1, exponent_width - exponent.size(), '0');
  }
  return words;
}

class TensorPrinter {
 public:
  TensorPrinter(const void* data, DType dtype, const Ints& extents) : extents_(extents) {
    Vector<Number> values;
    collect(data, dtype, 0, 0, values);
    words_ = is_float(dtype) ? aligned_floats(values, dtype) : Vector<std::string>(values.size());
    std::size_t width = dtype == DType::boolean ? 5 : 0;
    for (int i = 0; i < values.size(); ++i) {
      if (words_[i].empty()) words_[i] = word_for(values[i]);
      width = std::max(width, words_[i].size());
    }
    for (std::string& word : words_) word.insert(0, width - word.size(), ' ');
  }

  std::string text() && {
    print(0);
    return std::move(text_);
  }

 private:
  static constexpr i64 gap = -1;

  /// The positions shown along one axis: all, or the first and last three with a gap between.
  [[nodiscard]] Vector<i64> shown(int along) const {
    constexpr i64 most_unabridged = 1000;
    const i64 extent = extents_[along];
    if (extents_.product() > most_unabridged && extent > 6) return {0, 1, 2, gap, extent - 3, extent - 2, extent - 1};
    Vector<i64> positions(extent);
    for (i64 position = 0; position < extent; ++position) positions[position] = position;
    return positions;
  }

  void collect(const void* data, DType dtype, int along, i64 offset, Vector<Number>& values) const {
    if (along == extents_.size()) {
      values.push_back(element_at(data, dtype, offset));
      return;
    }
    for (const i64 position : shown(along)) {
      if (position != gap) collect(data, dtype, along + 1, offset * extents_[along] + position, values);
    }
  }

  void start_line(int blank_lines, int indent) {
    text_.erase(text_.find_last_not_of(' ') + 1);
    text_.append(static_cast<std::size_t>(blank_lines) + 1, '\n').append(static_cast<std::size_t>(indent), ' ');
  }

  void print_in_row(const std::string& word, bool is_first) {
    constexpr std::size_t line_width = 75;
    const std::size_t column = text_.size() - (text_.rfind('\n') + 1);
    const bool wraps = column + 1 + word.size() + static_cast<std::size_t>(extents_.size()) > line_width;
    if (!is_first && wraps) start_line(0, extents_.size());
    text_ += (is_first || wraps ? "" : " ") + word;
  }

  void print(int along) {
    const int deeper = extents_.size() - along - 1;
    text_ += '[';
    for (const i64 position : shown(along)) {
      if (deeper == 0) {
        print_in_row(position == gap ? "..." : words_[next_++], position == 0);
        continue;
      }
      if (position != 0) start_line(deeper - 1, along + 1);
      position == gap ? void(text_ += "...") : print(along + 1);
    }
    text_ += ']';
  }

  Ints extents_;
  Vector<std::string> words_;
  int next_ = 0;
  std::string text_;
};

TINYGRAD_API std::string to_text(const Var& x) {
  const std::shared_ptr<const void> data = host_view(x);
  if (x.rank() == 0) return scalar_text(element_at(data.get(), x.dtype(), 0), x.dtype());
  const Ints shape = real_shape(x);
  return shape.product() == 0 ? "[]" : TensorPrinter(data.get(), x.dtype(), shape).text();
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
