// Tags: the compile-time arguments that decide shapes. Each is an empty value whose type describes it as plain data.
#pragma once

#include <cstdint>

#include "tinygrad/calls/argument.hpp"
#include "tinygrad/tensor/element_types.hpp"

namespace tinygrad {
namespace detail::tag {

template <Key key, i64... Values>
struct Tag {
  static constexpr Argument argument{key, {Values...}};
};

// clang-format off
/// Stands where an optional argument or member is left out.
struct absent : Tag<Key::absent> {};
template <i64... V> struct axis : Tag<Key::axis, V...> {};
template <i64... V> struct shape : Tag<Key::shape, V...> {};
template <i64... V> struct sizes : Tag<Key::sizes, V...> {};
template <i64... V> struct kernel : Tag<Key::kernel, V...> {};
template <i64... V> struct stride : Tag<Key::stride, V...> {};
template <i64... V> struct padding : Tag<Key::padding, V...> {};
template <i64... V> struct output_padding : Tag<Key::output_padding, V...> {};
template <i64... V> struct dilation : Tag<Key::dilation, V...> {};
template <i64... V> struct range : Tag<Key::slice, some_positions, V...> {};
template <i64 V> struct at : Tag<Key::slice, one_position, V> {};
template <i64 V> struct groups : Tag<Key::groups, V> {};
template <i64 V> struct correction : Tag<Key::correction, V> {};
template <i64 V> struct top : Tag<Key::top, V> {};
template <i64 V> struct diagonal : Tag<Key::diagonal, V> {};
template <i64 V> struct repeats : Tag<Key::repeats, V> {};
template <i64 V> struct length : Tag<Key::length, V> {};
template <i64 V> struct parts : Tag<Key::parts, V> {};
template <i64 V> struct classes : Tag<Key::classes, V> {};
template <Combination V> struct reduction : Tag<Key::reduction, V> {};
struct all : Tag<Key::slice, whole_axis> {};
struct keepdim : Tag<Key::keepdim> {};
struct descending : Tag<Key::descending> {};
struct channels_last : Tag<Key::channels_last> {};
struct ceil_mode : Tag<Key::ceil_mode> {};
struct causal : Tag<Key::causal> {};
struct causal_lower_right : Tag<Key::causal, 1> {};
struct exclude_self : Tag<Key::exclude_self> {};
struct no_bias : Tag<Key::no_bias> {};
struct synced : Tag<Key::synced> {};
struct no_running_stats : Tag<Key::no_running_stats> {};
struct reflect : Tag<Key::border, mirrored> {};
struct replicate : Tag<Key::border, repeated> {};
struct circular : Tag<Key::border, wrapped> {};
struct nearest : Tag<Key::interpolation, stepwise> {};
struct bilinear : Tag<Key::interpolation, linear> {};
struct bicubic : Tag<Key::interpolation, cubic> {};
struct align_corners : Tag<Key::align_corners> {};
// clang-format on

template <Element T>
struct dtype {
  static constexpr Argument argument{.key = Key::dtype, .dtype = dtype_of<T>()};
};

template <Text Pattern>
struct pattern {
  static constexpr Argument argument{.key = Key::pattern, .text = Pattern.view()};
};

template <Text Name, i64 Extent>
struct given {
  static constexpr Argument argument{.key = Key::given, .values = {Extent}, .text = Name.view()};
};

}  // namespace detail::tag

// clang-format off
template <std::int64_t... Axes> inline constexpr detail::tag::axis<Axes...> axis{};
template <std::int64_t... Extents> inline constexpr detail::tag::shape<Extents...> shape{};
template <std::int64_t... Extents> inline constexpr detail::tag::sizes<Extents...> sizes{};
template <std::int64_t... Taps> inline constexpr detail::tag::kernel<Taps...> kernel{};
template <std::int64_t... Steps> inline constexpr detail::tag::stride<Steps...> stride{};
template <std::int64_t... Widths> inline constexpr detail::tag::padding<Widths...> padding{};
template <std::int64_t... Widths> inline constexpr detail::tag::output_padding<Widths...> output_padding{};
template <std::int64_t... Steps> inline constexpr detail::tag::dilation<Steps...> dilation{};
template <std::int64_t... StartStopStep> inline constexpr detail::tag::range<StartStopStep...> range{};
template <std::int64_t Position> inline constexpr detail::tag::at<Position> at{};
template <std::int64_t Count> inline constexpr detail::tag::groups<Count> groups{};
template <std::int64_t Count> inline constexpr detail::tag::correction<Count> correction{};
template <std::int64_t Count> inline constexpr detail::tag::top<Count> top{};
template <std::int64_t Offset> inline constexpr detail::tag::diagonal<Offset> diagonal{};
template <std::int64_t Count> inline constexpr detail::tag::repeats<Count> repeats{};
template <std::int64_t Count> inline constexpr detail::tag::length<Count> length{};
template <std::int64_t Count> inline constexpr detail::tag::parts<Count> parts{};
template <std::int64_t Count> inline constexpr detail::tag::classes<Count> classes{};
template <detail::Element T> inline constexpr detail::tag::dtype<T> dtype{};
template <detail::Text Pattern> inline constexpr detail::tag::pattern<Pattern> pattern{};
template <detail::Text Name, std::int64_t Extent> inline constexpr detail::tag::given<Name, Extent> given{};
// clang-format on

inline constexpr detail::tag::all all{};
inline constexpr detail::tag::keepdim keepdim{};
inline constexpr detail::tag::descending descending{};
inline constexpr detail::tag::channels_last channels_last{};
inline constexpr detail::tag::ceil_mode ceil_mode{};
inline constexpr detail::tag::causal causal{};
inline constexpr detail::tag::causal_lower_right causal_lower_right{};
inline constexpr detail::tag::exclude_self exclude_self{};
inline constexpr detail::tag::no_bias no_bias{};
inline constexpr detail::tag::no_running_stats no_running_stats{};
inline constexpr detail::tag::synced synced{};
inline constexpr detail::tag::reflect reflect{};
inline constexpr detail::tag::replicate replicate{};
inline constexpr detail::tag::circular circular{};
inline constexpr detail::tag::nearest nearest{};
inline constexpr detail::tag::bilinear bilinear{};
inline constexpr detail::tag::bicubic bicubic{};
inline constexpr detail::tag::align_corners align_corners{};

/// Losses take `none`, `sum` and `mean`, and `kl_div` also `batchmean`. `scatter_reduce` takes from `sum` to `min`.
namespace reduction {
inline constexpr detail::tag::reduction<detail::tag::each> none{};
inline constexpr detail::tag::reduction<detail::tag::total> sum{};
inline constexpr detail::tag::reduction<detail::tag::average> mean{};
inline constexpr detail::tag::reduction<detail::tag::product> prod{};
inline constexpr detail::tag::reduction<detail::tag::greatest> max{};
inline constexpr detail::tag::reduction<detail::tag::least> min{};
inline constexpr detail::tag::reduction<detail::tag::batch_average> batchmean{};
}  // namespace reduction

/// An option of `cross_entropy`: the share of each target that is spread evenly over all classes.
struct label_smoothing {
  static constexpr detail::Argument argument{.key = detail::Key::label_smoothing};

  explicit constexpr label_smoothing(double amount) : share(amount) {}
  double share;
};

/// An option of attention: what multiplies the scores, in place of one over the root of the channels.
struct score_scale {
  static constexpr detail::Argument argument{.key = detail::Key::score_scale};
  explicit constexpr score_scale(double amount) : factor(amount) {}
  double factor;
};

}  // namespace tinygrad
