#include "../../examples/support/idx.hpp"

#include <doctest/doctest.h>
#include <zlib.h>

#include <filesystem>
#include <stdexcept>
#include <string>

#include "support/idx_files.hpp"
#include "support/messages.hpp"
#include "support/sandbox.hpp"

namespace {

using tests::idx_header;
using tests::idx_images;
using tests::idx_labels;
using tests::write_file;

std::string gzipped(const std::string& bytes) {
  const tests::TemporaryFolder folder;
  gzFile file = gzopen((folder / "data").c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
  return tests::read_file(folder / "data");
}

struct TrainingFiles {
  tests::TemporaryFolder folder;
  std::string images = folder / "train-images-idx3-ubyte";
  std::string labels = folder / "train-labels-idx1-ubyte";

  /// Spoils one file of a good data set.
  void check_refused(const std::string& path, const std::string& contents, const std::string& cause) const {
    tests::write_idx_split(folder.path(), "train", 12);
    write_file(path, contents);
    tests::check_throws<std::runtime_error>([&] { examples::load_mnist(folder.path(), "train"); }, {path, cause});
  }
};

}  // namespace

TEST_CASE("IDX files load under their usual names, gzipped or not") {
  const tests::TemporaryFolder folder;
  SUBCASE("plain") { tests::write_idx_split(folder.path(), "t10k", 300); }
  SUBCASE("gzipped") {
    write_file(folder / "t10k-images-idx3-ubyte.gz", gzipped(idx_images(300)));
    write_file(folder / "t10k-labels-idx1-ubyte.gz", gzipped(idx_labels(300)));
  }
  SUBCASE("dotted, with endings that lie, beside a folder of the usual name") {
    std::filesystem::create_directory(folder / "t10k-images-idx3-ubyte");
    write_file(folder / "t10k-images.idx3-ubyte", gzipped(idx_images(300)));
    write_file(folder / "t10k-labels.idx1-ubyte.gz", idx_labels(300));
  }
  const examples::Dataset dataset = examples::load_mnist(folder.path(), "t10k");
  REQUIRE(dataset.size() == 300);
  CHECK(dataset.labels[299] == 9);
  CHECK(std::string(dataset.pixels.begin(), dataset.pixels.end()) == idx_images(300).substr(16));
}

TEST_CASE_FIXTURE(TrainingFiles, "a missing IDX file is named") {
  const auto load = [&] { examples::load_mnist(folder.path(), "train"); };
  tests::check_throws<std::runtime_error>(load, {images, "no such file"});
  write_file(images, idx_images(1));
  tests::check_throws<std::runtime_error>(load, {labels, "no such file"});
}

TEST_CASE_FIXTURE(TrainingFiles, "an IDX file of the wrong length is refused") {
  check_refused(images, "", "empty");
  check_refused(images, idx_images(0), "empty");
  check_refused(images, idx_images(12).substr(0, 10), "cut off");
  check_refused(images, idx_images(12).substr(0, 5000), "cut off");
  check_refused(images, idx_header({0xffffffff, 28, 28}), "cut off");
  check_refused(labels, idx_labels(12).substr(0, 19), "cut off");
  check_refused(labels, idx_labels(12) + "x", "too long");
}

TEST_CASE_FIXTURE(TrainingFiles, "damaged gzip data is refused") {
  std::string bytes = gzipped(idx_images(12));
  check_refused(images, bytes.substr(0, bytes.size() / 2), "cut off");
  check_refused(images, bytes.substr(0, bytes.size() - 2), "cut off");
  bytes[bytes.size() - 6] ^= 1;  // in the checksum
  check_refused(images, bytes, "corrupt");
}

TEST_CASE_FIXTURE(TrainingFiles, "an IDX file that holds something else is refused") {
  check_refused(images, idx_labels(12), "wrong type");
  check_refused(images, idx_header({1, 28, 28}, 0x0d), "wrong type");
  check_refused(images, "<html>Not Found</html>", "wrong type");
  check_refused(images, idx_header({1, 32, 28}), "needs 28x28 images, got 32x28");
  check_refused(labels, idx_labels(11), "holds 11 labels");
  check_refused(labels, idx_labels(12).replace(8 + 5, 1, "\x0a"), "got 10 at index 5");
}
