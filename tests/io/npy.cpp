#include "tinygrad/io/npy.hpp"

#include "support.hpp"

namespace io_test {
namespace {

Array parse_npy(const std::string& file) { return io::read_npy(in_memory(file), memory); }

void check_npy_refused(const std::string& file, std::string_view cause) {
  check_refused([&] { parse_npy(file); }, memory, cause);
}

std::string header(const std::string& descr, const std::string& shape, const std::string& fortran = "False") {
  return "{'descr': '" + descr + "', 'fortran_order': " + fortran + ", 'shape': (" + shape + "), }\n";
}

TEST_CASE("npy: every version of the header") {
  for (const char* name : {"matrix.npy", "version2.npy", "version3.npy"}) {
    check_floats(io::read_npy(fixture(name)), {2, 3}, counting(6));
  }
}

TEST_CASE("npy: scalars and empty arrays") {
  const Array scalar = io::read_npy(fixture("scalar.npy"));
  CHECK(scalar.shape.empty());
  CHECK(elements_of<double>(scalar) == std::vector{2.5});
  check_floats(io::read_npy(fixture("empty.npy")), {0, 3}, {});
  check_floats(parse_npy(npy_of(header(">f4", "3, 0, 2", "True"))), {3, 0, 2}, {});
}

TEST_CASE("npy: column-major and big-endian elements are put in order") {
  const Array array = io::read_npy(fixture("fortran_big_endian.npy"));
  CHECK(array.shape == Shape{2, 3, 4});
  CHECK(elements_of<double>(array) == counting<double>(24));
  check_floats(parse_npy(npy_of(header("<f4", "2, 3", "True"), raw<float>({0, 3, 1, 4, 2, 5}))), {2, 3}, counting(6));
}

TEST_CASE("npy: other writers' headers") {
  const std::string data = raw<float>({1, 2});
  check_floats(parse_npy(npy_of(R"({"shape":(1,2),"fortran_order":False,"descr":"=f4"})", data)), {1, 2}, {1, 2});
  check_floats(parse_npy(npy_of(header("<f4", "1L, 2L"), data)), {1, 2}, {1, 2});
}

TEST_CASE("npy: unsupported element types are named") {
  check_npy_refused(read_file(fixture("complex.npy")), "unsupported element type \"<c8\"");
  check_npy_refused(read_file(fixture("structured.npy")), "a structure of fields");
  check_npy_refused(npy_of(header("|O", "1,")), "unsupported element type \"|O\"");
  check_npy_refused(npy_of(header("<", "1,"), "ab"), "unsupported element type \"<\"");
}

TEST_CASE("npy: malformed headers and limits") {
  check_npy_refused(npy_of("{'descr': '<f4', 'shape': ()}", "abcd"), "has no fortran_order");
  check_npy_refused(npy_of("{'shape': (), 'shape': ()}"), "\"shape\" occurs twice");
  check_npy_refused(npy_of("{'strides': ()}"), "unknown key \"strides\"");
  check_npy_refused(npy_of(header("<f4", "", "1")), "expected True or False");
  check_npy_refused(npy_of(header("<f4", "-1,")), "not negative");
  check_npy_refused(npy_of(header("<f4", "4294967296, 4294967296")), "too large to address");
  check_npy_refused(npy_of(header("<f4", repeated("1, ", 65))), "more axes than the limit of 64");
  check_npy_refused("\x93NUMPY\4\0\0\0\0\0"s, "unknown npy version 4.0");
  check_npy_refused("\x93NUMPY\2\0\xff\xff\xff\xff"s, "the limit is 100000000");
}

TEST_CASE("npy: a saved file has the bytes that NumPy writes") {
  const TemporaryFolder folder;
  for (const char* name : {"matrix.npy", "vector.npy", "scalar.npy", "empty.npy"}) {
    io::write_npy(folder / name, io::read_npy(fixture(name)));
    CHECK(read_file(folder / name) == read_file(fixture(name)));
  }
}

TEST_CASE("npy: bfloat16 cannot be saved") {
  const TemporaryFolder folder;
  const Array array = array_of("", DType::bf16, {1}, "ab");
  check_refused([&] { io::write_npy(folder / "x", array); }, folder / "x", "npy cannot hold bfloat16");
}

TEST_CASE("npy: an array keeps its values when its file is rewritten in place") {
  const TemporaryFolder folder;
  write_file(folder / "x", read_file(fixture("matrix.npy")));
  const Array array = io::read_npy(folder / "x");
  write_file(folder / "x", "");
  check_floats(array, {2, 3}, counting(6));
}

}  // namespace
}  // namespace io_test
