// Rewrites a 3x3 convolution of stride 1, in any direction, into ordinary kernels that take fewer products: a transform
// of each operand, a batch of matrix products, and a transform back that runs the epilogue.
//
// Along one axis a convolution is the form sum x[p + t] f[t] y[p]. Over a tile of positions that is x times the
// coefficients of the polynomial f y, which its values at a few points determine. So the form is the sum, over those
// points, of a transform of each of the three. Whichever of f and y is the result gets its transform transposed.
#pragma once

#include <algorithm>
#include <cmath>

#include "tinygrad/compiler/schedule/stages.hpp"
#include "tinygrad/compiler/schedule/word_products.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

using Matrix = Vector<Vector<double>>;

/// The transforms for tiles of 2 or 4 positions. Each has a row for each point; the last point is infinity.
struct ToomCook {
  static constexpr i64 taps = 3;
  Matrix image;
  Matrix filter;
  Matrix signal;

  explicit ToomCook(i64 positions) {
    // These five lose a quarter of the precision that 0, +-1 and +-2 do.
    const Vector<double> points =
        positions == 2 ? Vector<double>{0, 1, -1} : Vector<double>{0, 0.625, -0.625, 1.5, -1.5};
    for (int row = 0; row <= points.size(); ++row) {
      const bool at_infinity = row == points.size();
      const double point = at_infinity ? 0 : points[row];
      Vector<double> others(points.size() + 1);  // the polynomial whose roots are the other points
      others[0] = 1;
      double value = 1;  // and its value at this one
      for (const double root : points) {
        if (!at_infinity && root == point) continue;
        for (int power = others.size(); power-- > 0;)
          others[power] = (power > 0 ? others[power - 1] : 0) - root * others[power];
        value *= at_infinity ? 1 : point - root;
      }
      image.push_back(others);
      filter.push_back(powers(point, taps, at_infinity, 1 / value));
      signal.push_back(powers(point, positions, at_infinity, 1));
    }
  }

 private:
  static Vector<double> powers(double point, i64 count, bool at_infinity, double scale) {
    Vector<double> row(count);
    row.back() = 1;
    for (int power = 0; power < count && !at_infinity; ++power) row[power] = scale * std::pow(point, power);
    return row;
  }
};

/// `matrix`, or its transpose, times each line of a square grid, and then the grid transposed.
inline Nodes transformed_lines(const Nodes& grid, const Matrix& matrix, bool transposed) {
  const int inputs = transposed ? matrix.size() : matrix[0].size();
  const int outputs = transposed ? matrix[0].size() : matrix.size();
  Nodes result;
  for (int output = 0; output < outputs; ++output) {
    for (int line = 0; line < grid.size() / inputs; ++line) {
      Node sum;
      for (int input = inputs - 1; input >= 0; --input) {
        const double weight = transposed ? matrix[input][output] : matrix[output][input];
        const Node term = grid[line * inputs + input];
        if (weight == 0 || is_literal(term, 0)) continue;
        if (!sum) {
          sum = term * weight;
        } else {
          sum = weight == 1 ? sum + term : apply(Op::fma, {term, constant_like(term, weight), sum});
        }
      }
      result.push_back(sum ? sum : constant_like(grid[0], 0));
    }
  }
  return result;
}

inline Nodes transformed(const Nodes& grid, const Matrix& matrix, bool transposed) {
  return transformed_lines(transformed_lines(grid, matrix, transposed), matrix, transposed);
}

/// A contraction whose image sees two pairs of axes only as position + tap, or only as position - tap.
struct Convolution3x3 {
  struct Slide {
    Node position;
    Node tap;
    bool reversed;
  };

  Node sum;
  Node image;
  Node other;
  Vector<Slide> slides;
  bool gives_filter;  ///< the taps are outer axes

  static Optional<Convolution3x3> find(const Kernel& kernel) {
    const Node sum = sum_of_products(kernel);
    if (!sum || sum.dtype() != DType::f32) return std::nullopt;
    for (int choice = 0; choice < 4; ++choice) {
      Convolution3x3 found{sum, sum[0][choice % 2], sum[0][1 - choice % 2], {}, choice >= 2};
      for (const Node outer : kernel.outer) {
        for (const Node inner : kernel.inner) {
          if (!kernel.is_limited({outer, inner})) found.try_slide(outer, inner);
        }
      }
      if (found.slides.size() == 2) return found;
    }
    return std::nullopt;
  }

 private:
  void try_slide(Node outer, Node inner) {
    const Node position = gives_filter ? inner : outer;
    const Node tap = gives_filter ? outer : inner;
    if (extent_of(tap) != ToomCook::taps || depends_on(other, outer) || !depends_on(image, tap)) return;
    for (const Slide& slide : slides) {
      if (slide.position == position || slide.tap == tap) return;
    }
    for (const i64 sign : {1, -1}) {
      if (!run_together(reachable({image}), position, sign, tap)) continue;
      slides.push_back({position, tap, sign < 0});
      return;
    }
  }
};

class WinogradRewriter {
 public:
  WinogradRewriter(const Kernel& kernel, const Convolution3x3& convolution, i64 positions, Buffers& buffers)
      : kernel_(kernel),
        convolution_(convolution),
        positions_(positions),
        matrices_(positions),
        buffers_(buffers),
        graph_(kernel.graph()) {
    for (const Convolution3x3::Slide& slide : convolution.slides) {
      tiles_.push_back(make_axis(graph_, axis_id(slide.position), ceil_div(extent_of(slide.position), positions)));
    }
  }

  /// In flops, with a byte of memory traffic worth five. An invariant filter is transformed only once.
  [[nodiscard]] double cost(bool has_invariant_filter) const {
    constexpr double flops_per_pass = 5 * sizeof(float);
    const auto elements = [&](AxisSet axes) { return static_cast<double>(volume(tiled(kernel_.axes(), axes))); };
    const double passes = 2 * elements(convolution_.image->axes) +
                          (has_invariant_filter ? 1 : 2) * elements(convolution_.other->axes) +
                          2 * elements(axis_set(kernel_.outer));
    return static_cast<double>(planes()) * (2 * elements(~AxisSet{0}) + flops_per_pass * passes);
  }

  Vector<Kernel> kernels() {
    const bool gives_filter = convolution_.gives_filter;
    const Node plane = make_axis(graph_, kernel_.unused_axis_id(), planes());
    Vector<Kernel> made;
    Nodes factors;
    for (const Role role : {Role::image, gives_filter ? Role::signal : Role::filter}) {
      const Planes stored =
          transform(role == Role::image ? convolution_.image : convolution_.other, role, made.push_back({}));
      factors.push_back(select(kernel_.is_live(kernel_.inner), stored.at(plane), 0));
    }
    const Planes products = add_planes(tiled(kernel_.outer));
    const Node sum =
        graph_.make(Op::reduce, convolution_.sum->type, {factors[0] * factors[1]}, convolution_.sum->attributes);
    made.push_back({Form::contraction,
                    joined(joined(products.above, {plane}), products.axes),
                    tiled(kernel_.inner),
                    {{products.at(plane), sum}}});
    made.push_back(transform_back(products, gives_filter ? Role::filter : Role::signal));
    for (Kernel& kernel : made) kernel.limits = kernel_.limits_on(kernel.axes());
    return made;
  }

 private:
  enum class Role : std::uint8_t { image, filter, signal };

  /// One dense tensor for each pair of points.
  struct Planes {
    Node buffer;
    Nodes above;  ///< each of whose points has all the planes to itself
    Nodes axes;
    i64 stride;

    [[nodiscard]] Node at(Node plane) const {
      const Node start = flat_index(buffer.graph(), above) * (buffer_elements(buffer) / volume(above));
      return load(buffer, start + plane * stride + flat_index(buffer.graph(), axes));
    }
  };

  [[nodiscard]] i64 planes() const { return (positions_ + 2) * (positions_ + 2); }

  [[nodiscard]] const Matrix& matrix_of(Role role) const {
    return role == Role::image ? matrices_.image : role == Role::filter ? matrices_.filter : matrices_.signal;
  }

  /// Those of `axes` that are in `used`, with tiles for positions and without taps.
  [[nodiscard]] Nodes tiled(Nodes axes, AxisSet used = ~AxisSet{0}) const {
    axes.erase_if([&](Node axis) { return (axis->axes & used) == 0; });
    for (int i = 0; i < tiles_.size(); ++i) {
      if (const int tap = axes.find(convolution_.slides[i].tap); tap >= 0) axes.erase(tap);
      replace(axes, convolution_.slides[i].position, tiles_[i]);
    }
    axes.erase_if(is_constant);
    return axes;
  }

  /// Planes an odd number of cache lines apart fall into different sets. An image of many tiles keeps its planes
  /// together, so that the kernels can run in bands of images.
  Planes add_planes(Nodes axes) {
    constexpr i64 line = 16;
    constexpr i64 many_tiles = 128;
    Nodes above;
    if (volume(tiles_) >= many_tiles && axes.size() > 1 && axes[1] == tiles_[0] && axes[0] != tiles_[1]) {
      above = {axes[0]};
      axes.erase(0);
    }
    const i64 stride = round_up(volume(axes), 2 * line) + line;
    return {buffers_.add(DType::f32, volume(above) * planes() * stride), above, axes, stride};
  }

  /// Calls `use(place, valid)` for each element of a tile. `place` moves an expression there, and masks its loads.
  void for_each_element(Role role, FunctionRef<void(Rewriter&, Node)> use) const {
    const i64 side = matrix_of(role)[0].size();
    for (i64 element = 0; element < side * side; ++element) {
      Node valid = truth(graph_, true);
      Rewriter place(graph_, [&](Node node) { return node->op == Op::load ? masked(node, valid) : node; });
      for (int i = 0; i < tiles_.size(); ++i) {
        const auto [position, tap, reversed] = convolution_.slides[i];
        const i64 offset = i == 0 ? element / side : element % side;
        const i64 tap_number = role == Role::filter ? offset : 0;
        place.replace(tap, constant_like(tap, reversed ? ToomCook::taps - 1 - tap_number : tap_number));
        if (role == Role::filter) continue;
        const Node coordinate = tiles_[i] * positions_ + offset;
        place.replace(position, coordinate);
        valid = valid & (coordinate < extent_of(position) + side - positions_);
      }
      use(place, valid);
    }
  }

  Planes transform(Node operand, Role role, Kernel& kernel) {
    Nodes axes = kernel_.axes();
    if (const Node leader = leading_load(find_in(operand, Op::load), 0)) sort_by_stride(axes, leader.address());
    Planes stored = add_planes(tiled(axes, operand->axes));
    Nodes grid;
    for_each_element(role, [&](Rewriter& place, Node valid) {
      const Node element = place(operand);
      grid.push_back(element->op == Op::load ? element : select(valid, element, 0));
    });
    kernel.outer = joined(stored.above, stored.axes);
    for (const Node value : transformed(grid, matrix_of(role), false)) {
      kernel.stores.push_back({stored.at(index_constant(graph_, kernel.stores.size())), value});
    }
    return stored;
  }

  [[nodiscard]] Kernel transform_back(const Planes& products, Role role) const {
    Nodes grid;
    for (i64 plane = 0; plane < planes(); ++plane) grid.push_back(products.at(index_constant(graph_, plane)));
    const Nodes sums = transformed(grid, matrix_of(role), true);
    Kernel kernel{Form::map, joined(products.above, products.axes), {}, {}};
    auto next = sums.begin();
    for_each_element(role, [&](Rewriter& place, Node /*valid*/) {
      Kernel epilogue = kernel_;
      epilogue.rewrite(place.replace(convolution_.sum, *next++));
      kernel.stores.append(epilogue.stores);
    });
    return kernel;
  }

  const Kernel& kernel_;
  const Convolution3x3& convolution_;
  i64 positions_;
  ToomCook matrices_;
  Buffers& buffers_;
  Graph& graph_;
  Nodes tiles_;
};

/// `kernel`, or the kernels that do its work in clearly less time.
inline Vector<Kernel> with_winograd(const Kernel& kernel, Buffers& buffers, const Target& target) {
  constexpr double least_gain = 1.15;
  const Optional<Convolution3x3> convolution = Convolution3x3::find(kernel);
  if (!convolution) return {kernel};
  const bool has_invariant_filter =
      !convolution->gives_filter && buffers.are_invariant(find_in(convolution->other, Op::buffer));
  WinogradRewriter small(kernel, *convolution, 2, buffers);
  WinogradRewriter large(kernel, *convolution, 4, buffers);
  WinogradRewriter& best = small.cost(has_invariant_filter) < large.cost(has_invariant_filter) ? small : large;
  // The transforms are of floats, so they forgo the double rate of bfloat16.
  const Optional<Dot> dot = dot_for(kernel, target);
  const double direct_cost = 2 * static_cast<double>(volume(kernel.axes())) / (dot ? dot->parts() : 1);
  if (best.cost(has_invariant_filter) * least_gain > direct_cost) return {kernel};
  return best.kernels();
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
