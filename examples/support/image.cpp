#include "image.hpp"

#include <stb/stb_image.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <memory>
#include <numeric>
#include <utility>

#include "exif.hpp"
#include "files.hpp"
#include "json.hpp"

namespace examples {
namespace {

/// Pillow's weights are fixed-point numbers with this many binary places. Rounding as it does gives the same pixels.
constexpr int weight_places = 22;

/// Keys' cubic with a = -1/2.
double cubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

/// The source pixels that make up one resized pixel.
struct Taps {
  std::int64_t first;
  std::vector<std::int64_t> weights;
};

Taps taps_for(std::int64_t position, std::int64_t from, std::int64_t to) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double stretch = std::max(scale, 1.0);  // A filter as wide as the new pixels is what prevents aliasing.
  const double centre = (static_cast<double>(position) + 0.5) * scale;
  Taps taps{std::max<std::int64_t>(std::llround(centre - 2 * stretch), 0), {}};
  const std::int64_t end = std::min<std::int64_t>(std::llround(centre + 2 * stretch), from);

  std::vector<double> weights;
  for (std::int64_t at = taps.first; at < end; ++at) {
    weights.push_back(cubic((static_cast<double>(at) + 0.5 - centre) / stretch));
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const double weight : weights) taps.weights.push_back(std::llround(std::ldexp(weight / total, weight_places)));
  return taps;
}

/// The taps of the `kept` middle pixels, of `from` resized to `to`. An odd margin rounds to even, as in torchvision.
std::vector<Taps> middle_taps(std::int64_t from, std::int64_t to, std::int64_t kept) {
  const std::int64_t margin = std::llrint(static_cast<double>(to - kept) / 2);
  std::vector<Taps> taps;
  for (std::int64_t at = 0; at < kept; ++at) taps.push_back(taps_for(margin + at, from, to));
  return taps;
}

/// Filters the rows from `top` up to `bottom`, and transposes, so that a second call filters the columns.
Image filter_rows(const Image& image, std::int64_t top, std::int64_t bottom, const std::vector<Taps>& row_taps) {
  Image result{bottom - top, std::ssize(row_taps), {}};
  for (const Taps& taps : row_taps) {
    for (std::int64_t row = top; row < bottom; ++row) {
      for (int channel = 0; channel < 3; ++channel) {
        auto at = static_cast<std::size_t>((row * image.width + taps.first) * 3 + channel);
        std::int64_t sum = std::int64_t{1} << (weight_places - 1);
        for (const std::int64_t weight : taps.weights) sum += weight * image.rgb[std::exchange(at, at + 3)];
        result.rgb.push_back(static_cast<std::uint8_t>(std::clamp<std::int64_t>(sum >> weight_places, 0, 255)));
      }
    }
  }
  return result;
}

/// Only what the crop keeps is computed, so even a thin strip, which grows very long, needs little memory.
Image resize_and_crop(const Image& image, const Preprocessing& how) {
  const auto new_shorter = static_cast<std::int64_t>(static_cast<double>(how.side) / how.crop_fraction);
  const std::int64_t shorter = std::min(image.width, image.height);
  const std::vector<Taps> across = middle_taps(image.width, image.width * new_shorter / shorter, how.side);
  std::vector<Taps> down = middle_taps(image.height, image.height * new_shorter / shorter, how.side);

  const std::int64_t top = down.front().first;
  const std::int64_t bottom = down.back().first + std::ssize(down.back().weights);
  for (Taps& taps : down) taps.first -= top;
  return filter_rows(filter_rows(image, top, bottom, across), 0, how.side, down);
}

Image upright(const std::uint8_t* rgb, std::int64_t width, std::int64_t height, Orientation stored) {
  Image image{stored.transposed ? height : width, stored.transposed ? width : height, {}};
  image.rgb.reserve(static_cast<std::size_t>(width * height * 3));
  for (std::int64_t y = 0; y < image.height; ++y) {
    for (std::int64_t x = 0; x < image.width; ++x) {
      std::int64_t column = stored.transposed ? y : x;
      std::int64_t row = stored.transposed ? x : y;
      if (stored.columns_reversed) column = width - 1 - column;
      if (stored.rows_reversed) row = height - 1 - row;
      std::copy_n(rgb + (row * width + column) * 3, 3, std::back_inserter(image.rgb));
    }
  }
  return image;
}

}  // namespace

Image load_image(const std::string& path) {
  const std::string bytes = read_file(path);
  if (bytes.size() > INT_MAX) fail(path, ": is too large for an image, at 2 GiB or more");
  int width = 0;
  int height = 0;
  int channels = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> rgb(
      stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(bytes.data()), static_cast<int>(bytes.size()), &width,
                            &height, &channels, 3),
      stbi_image_free);
  if (!rgb || width == 0 || height == 0) {
    const char* reason = rgb ? "no pixels" : stbi_failure_reason();
    fail(path, ": is damaged, or not a JPEG, PNG, BMP, GIF, TGA or PNM image (", reason ? reason : "unknown", ")");
  }
  return upright(rgb.get(), width, height, jpeg_orientation(bytes));
}

Preprocessing read_preprocessing(const std::string& path, std::int64_t side) {
  const JsonFile config(path);
  config.expect("pretrained_cfg.interpolation", "bicubic");
  config.expect("pretrained_cfg.crop_mode", "center");
  config.expect("pretrained_cfg.input_size.1", static_cast<double>(side));
  config.expect("pretrained_cfg.input_size.2", static_cast<double>(side));

  Preprocessing how{.side = side, .crop_fraction = config.number("pretrained_cfg.crop_pct")};
  if (how.crop_fraction < 0.01 || how.crop_fraction > 1) {
    fail(path, ": \"crop_pct\" must be from 0.01 to 1, got ", how.crop_fraction);
  }
  for (std::size_t channel = 0; channel < 3; ++channel) {
    how.mean[channel] = static_cast<float>(config.number("pretrained_cfg.mean." + std::to_string(channel)));
    how.deviation[channel] = static_cast<float>(config.number("pretrained_cfg.std." + std::to_string(channel)));
    if (how.deviation[channel] <= 0) fail(path, ": \"std\" must be above 0, got ", how.deviation[channel]);
  }
  return how;
}

std::vector<float> preprocess(const Image& image, const Preprocessing& how) {
  const Image cropped = resize_and_crop(image, how);
  std::vector<float> planes;
  for (std::size_t channel = 0; channel < 3; ++channel) {
    for (std::size_t at = channel; at < cropped.rgb.size(); at += 3) {
      planes.push_back((static_cast<float>(cropped.rgb[at]) / 255 - how.mean[channel]) / how.deviation[channel]);
    }
  }
  return planes;
}

}  // namespace examples
