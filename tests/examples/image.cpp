#include "../../examples/support/image.hpp"

#include <doctest/doctest.h>
#include <stb/stb_image_write.h>

#include <cmath>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/messages.hpp"
#include "support/sandbox.hpp"

namespace {

using examples::Image;
using namespace std::string_literals;

Image grey_image(int width, int height, auto level_at) {
  Image image{width, height, {}};
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) image.rgb.insert(image.rgb.end(), 3, static_cast<std::uint8_t>(level_at(x, y)));
  }
  return image;
}

/// The first channel, resized to a shorter side of 4 and cropped to 3 by 3.
std::vector<long> cropped_levels(const Image& image) {
  const std::vector<float> planes = examples::preprocess(image, {.side = 3, .crop_fraction = 0.7});
  std::vector<long> levels(9);
  for (std::size_t at = 0; at < 9; ++at) levels[at] = std::lround(planes.at(at) * 255);
  return levels;
}

}  // namespace

TEST_CASE("image: shrinking and enlarging give the pixels that torchvision gets from Pillow") {
  const auto pattern = [](int x, int y) { return x * x * 7 + y * y * 13 + x * y; };
  CHECK(cropped_levels(grey_image(23, 14, pattern)) == std::vector<long>{120, 132, 118, 127, 132, 130, 128, 126, 173});
  CHECK(cropped_levels(grey_image(2, 3, pattern)) == std::vector<long>{7, 9, 13, 21, 25, 29, 44, 47, 52});
}

TEST_CASE("image: fine stripes become grey, and a thin strip keeps its middle") {
  for (const long level : cropped_levels(grey_image(100, 100, [](int x, int) { return x % 2 * 200; }))) {
    CHECK(std::abs(level - 100) <= 1);
  }
  CHECK(cropped_levels(grey_image(1, 10'000, [](int, int y) { return y / 2000; })) == std::vector<long>(9, 2));
}

TEST_CASE("image: timm's configuration decides the normalisation") {
  const tests::TemporaryFolder folder;
  const auto read = [&](const std::string& settings) {
    tests::write_file(folder / "config.json",
                      R"({"pretrained_cfg": {"mean": [1, 0, 0.1], "std": [1, 2, 0.5], )" + settings + "}}");
    return examples::read_preprocessing(folder / "config.json", 1);
  };
  const std::vector<float> planes = examples::preprocess({1, 1, {0, 255, 51}}, read(R"("crop_pct": 0.5)"));
  CHECK(planes == std::vector{-1.F, 0.5F, 0.2F});
  using Error = std::runtime_error;
  tests::check_throws<Error>([&] { read(R"("crop_pct": 0)"); }, {"config.json", "crop_pct"});
  tests::check_throws<Error>([&] { read(R"("crop_pct": "1")"); }, {"config.json", "a number", "crop_pct"});
  tests::check_throws<Error>([&] { read(R"("interpolation": "bilinear")"); }, {"bilinear", "bicubic"});
}

TEST_CASE("image: grey and transparent files become RGB, and damaged ones are named") {
  const tests::TemporaryFolder folder;
  const std::string path = folder / "picture.png";
  const std::uint8_t bytes[] = {10, 20, 30, 40};
  REQUIRE(stbi_write_png(path.c_str(), 2, 1, 1, bytes, 0) != 0);
  CHECK(examples::load_image(path).rgb == std::vector<std::uint8_t>{10, 10, 10, 20, 20, 20});
  REQUIRE(stbi_write_png(path.c_str(), 1, 1, 4, bytes, 0) != 0);
  CHECK(examples::load_image(path).rgb == std::vector<std::uint8_t>{10, 20, 30});

  for (const std::string& damaged : {tests::read_file(path).substr(0, 40), ""s, "not a picture"s}) {
    tests::write_file(path, damaged);
    tests::check_throws<std::runtime_error>([&] { examples::load_image(path); }, {"picture.png", "damaged"});
  }
}

TEST_CASE("image: a JPEG is turned as its Exif data says") {
  const tests::TemporaryFolder folder;
  const std::string path = folder / "photo.jpg";
  const Image stored = grey_image(32, 16, [](int x, int y) { return x < 16 && y < 8 ? 255 : 0; });
  REQUIRE(stbi_write_jpg(path.c_str(), 32, 16, 3, stored.rgb.data(), 95) != 0);
  const std::string plain = tests::read_file(path);

  // The corner that the stored top left goes to, for orientations 1 to 8.
  const std::string corners[] = {"top left", "top right", "bottom right", "bottom left"};
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const std::string exif =
        "\xFF\xE1\0\x1E"
        "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0"s +
        static_cast<char>(orientation) + "\0\0"s;
    tests::write_file(path, std::string(plain).insert(2, exif));
    const Image image = examples::load_image(path);
    CHECK(image.width == (orientation <= 4 ? 32 : 16));
    const auto is_white = [&](std::int64_t x, std::int64_t y) {
      return image.rgb[static_cast<std::size_t>((y * image.width + x) * 3)] > 128;
    };
    const std::string& corner = corners[(orientation - 1) % 4];
    CHECK(is_white(corner.ends_with("left") ? 0 : image.width - 1, corner.starts_with("top") ? 0 : image.height - 1));
  }
}
