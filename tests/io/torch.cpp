// PyTorch checkpoints: their tensors, and through them the pickle reader.
#include "tinygrad/io/torch.hpp"

#include "pickles.hpp"

namespace io_test {
namespace {

TEST_CASE("torch: every element type") { check_types(io::read_torch(fixture("types.pt")).arrays, 13); }

TEST_CASE("torch: views, parameters and buffers") {
  for (const char* file :
       {"views.pt", "protocol4.pt", "zip64_deflated.pt", "old_protocol1.pt", "old_protocol2.pt", "old_protocol4.pt"}) {
    INFO(std::string(file));
    const auto arrays = io::read_torch(fixture(file)).arrays;
    CHECK(arrays.size() == 11);
    check_floats(named(arrays, "base"), {3, 4}, counting(12));
    CHECK(named(arrays, "tied").data == named(arrays, "base").data);
    check_floats(named(arrays, "transposed"), {4, 3}, {0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11});
    check_floats(named(arrays, "strided"), {2, 2}, {5, 7, 9, 11});
    check_floats(named(arrays, "columns"), {3, 2}, {1, 2, 5, 6, 9, 10});
    check_floats(named(arrays, "element"), {}, {11});
    check_floats(named(arrays, "expanded"), {2, 4}, {4, 5, 6, 7, 4, 5, 6, 7});
    check_floats(named(arrays, "empty"), {0, 0}, {});
    for (const char* name : {"parameter", "tagged", "buffer"}) check_floats(named(arrays, name), {4}, counting(4));
  }
}

TEST_CASE("torch: containers flatten to dotted names, and other values are left out") {
  const auto arrays = io::read_torch(fixture("training.pt")).arrays;
  CHECK(names_of(arrays) == Names{"model.weight", "model.bias", "optimizer.state.0.step", "optimizer.state.0.exp_avg",
                                  "optimizer.state.0.exp_avg_sq", "optimizer.state.1.step", "optimizer.state.1.exp_avg",
                                  "optimizer.state.1.exp_avg_sq", "history.0", "history.1.1", "history.2.-3"});
  check_floats(named(arrays, "model.weight"), {2, 3}, counting(6));
  check_floats(named(arrays, "optimizer.state.1.step"), {}, {1});
  check_floats(named(arrays, "history.2.-3"), {3}, counting(3));
}

TEST_CASE("torch: a lone tensor, in either byte order, with or without checksums") {
  for (const char* file : {"tensor.pt", "big_endian.pt", "no_checksums.pt"}) {
    const auto arrays = io::read_torch(fixture(file)).arrays;
    REQUIRE(names_of(arrays) == Names{""});
    check_floats(arrays[0], {2, 3}, counting(6));
  }
}

TEST_CASE("torch: a container that is referred to twice appears under both names") {
  const std::string pickle = dict(text("a") + list(tensor()) + "q\1" + text("b") + "h\1");
  CHECK(names_of(io::read_torch(checkpoint_of(pickle), memory).arrays) == Names{"a.0", "b.0"});
}

TEST_CASE("torch: files that are not plain checkpoints") {
  const io::Bytes program = in_memory(zip_of({{"a/data.pkl", "N."}, {"a/constants.pkl", ")."}}));
  check_refused([&] { io::read_torch(program, memory); }, memory, "is a TorchScript program");
  check_refused([&] { io::read_torch(in_memory(zip_of({{"a", "b"}})), memory); }, memory, "with no data.pkl");
}

TEST_CASE("torch: malformed pickles") {
  check_pickle_refused("", "exactly one value");
  check_pickle_refused("NN", "exactly one value");
  check_pickle_refused("N(\x85", "lacks its operands");
  check_pickle_refused("Nt", "lacks its mark");
  check_pickle_refused("}Na", "wrong type");
  check_pickle_refused("]Nb", "wrong type");
  check_pickle_refused("\xff", "there is no opcode 0xff");
  check_pickle_refused("(o", "lacks its operands");
  check_pickle_refused("Npx\n", "not a number");
  check_pickle_refused("S'a\n", "lacks its quotes");
  check_pickle_refused("Vabc", "is cut off");
  check_pickle_refused(view(0, {4}, {1}, "P('storage', ...)\n"), "pickle protocol 0");
  check_pickle_refused(global("torch.nn.parameter", "Parameter") + ")Rq\1h\1\x85" + 'b', "is not described as");
  check_pickle_refused(dict("N"), "a key has no value");
  check_pickle_refused("h\1", "read before it is set");
  check_pickle_refused("Nr\xff\xff\xff\xff", "out of range");
  check_pickle_refused("X\xff\xff\xff\xff", "is cut off");
  check_pickle_refused(global("torch._utils", "_rebuild_tensor_v2") + ")R", "is not described as torch.save");
}

TEST_CASE("torch: a view must lie within its storage") {
  constexpr i64 huge = i64{1} << 62;
  check_pickle_refused(view(0, {5}, {1}), "reaches beyond the 4 elements");
  check_pickle_refused(view(1, {2}, {3}), "reaches beyond the 3 elements");
  check_pickle_refused(view(huge, {}, {}), "reaches beyond the 0 elements");
  check_pickle_refused(view(0, {5}, {huge}), "reaches beyond");
  check_pickle_refused(view(0, {2, 2, 2, 2}, {huge, huge, huge, huge}), "reaches beyond");
  check_pickle_refused(view(-1, {1}, {1}), "offset -1 is negative");
  check_pickle_refused(view(3, {2}, {-1}), "are negative");
  check_pickle_refused(view(0, {-1}, {1}), "negative extent");
  check_pickle_refused(view(0, {2, 2}, {1}), "2 axes but 1 strides");
  check_pickle_refused(view(0, {1}, {1}, storage("0", 5)), "needs 20 bytes, but the file has 16");
  check_pickle_refused(view(0, {1}, {1}, storage("1")), "storage \"1\" is missing");
}

TEST_CASE("torch: nesting is limited") {
  const auto nested = [](u64 depth) { return tensor() + std::string(depth, '\x85'); };
  CHECK(io::read_torch(checkpoint_of(nested(io::max_nesting)), memory).arrays.size() == 1);
  check_pickle_refused(nested(io::max_nesting + 1), "nesting exceeds the limit of 100");
  check_pickle_refused(nested(300'000), "nesting exceeds the limit of 100");
  check_pickle_refused("]q\1h\1a", "circular");
  check_pickle_refused(list(tensor()) + "q\1h\1a", "circular");
}

TEST_CASE("torch: expansion is limited") {
  check_fixture_refused("terabytes.pt", "expand 4 stored bytes to 4398046511104");
  check_pickle_refused("N" + repeated("q\1h\1\x86", 60), "shared references repeat more values than the limit");
  check_pickle_refused(list(tensor() + std::string(1000, 'N')) + repeated("q\1h\1\x86", 60), "repeat more values");
  check_pickle_refused(text(std::string(500, 'a')) + "q\1" + repeated("h\1h\1\x93", 100'000), "names take more bytes");
  check_pickle_refused(list(repeated(view(0, {i64{1} << 60}, {0}), 4)), "the limit is");

  // The limit is on all views together: 16 stored bytes may become 256.
  const std::string quarter = view(0, {16}, {0});
  CHECK(io::read_torch(checkpoint_of(list(repeated(quarter, 4))), memory, 0).arrays.size() == 4);
  check_refused([&] { io::read_torch(checkpoint_of(list(repeated(quarter, 5))), memory, 0); }, memory, "limit is 256");
}

}  // namespace
}  // namespace io_test
