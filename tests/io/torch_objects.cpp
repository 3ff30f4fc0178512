// PyTorch checkpoints: what is found and what is left out among values that are not tensors.
#include <utility>

#include "pickles.hpp"

namespace io_test {
namespace {

TEST_CASE("torch: a training framework's checkpoint, in every protocol") {
  for (int protocol = 1; protocol <= 5; ++protocol) {
    CAPTURE(protocol);
    const io::Contents contents = io::read_torch(fixture(text_of("framework", protocol, ".pt")));
    REQUIRE(names_of(contents.arrays) == Names{"state_dict.w", "attributes.w", "attributes.inner.w", "default.7.0",
                                               "counter.w", "user.w", "history.0", "queue.0", "pair.1"});
    check_floats(contents.arrays[0], {2, 3}, counting(6));
    for (int i = 1; i < contents.arrays.size(); ++i)
      check_floats(contents.arrays[i], {i}, counting(static_cast<u64>(i)));
    CHECK(data_left_out(contents) == Names{});
    check_left_out(contents, "epoch", "is an integer, not a tensor", false);
    check_left_out(contents, "arguments", "argparse.Namespace", false);
    check_left_out(contents, "config", "Node", false);
    check_left_out(contents, "best", "NumPy", false);
    check_left_out(contents, "others", "is a list", false);
  }
}

TEST_CASE("torch: every tensor that is not read is reported") {
  const io::Contents contents = io::read_torch(fixture("partly.pt"));
  REQUIRE(names_of(contents.arrays) == Names{"w", "tagged", "annotated.w"});
  check_floats(contents.arrays[0], {2, 3}, counting(6));
  const std::vector<std::pair<std::string, std::string>> causes{
      {"complex", "complex numbers"},
      {"bits", "torch.bits8"},
      {"negated", "resolve_neg()"},
      {"sparse", "to_dense()"},
      {"quantized", "dequantize()"},
      {"meta", "meta tensor"},
      {"storage", "is a storage"},
      {"ema", "torch.nn.modules.linear.Linear"},
      {"statistics", "holds tensors"},
      {"by_pair.<entry 0>", "its key is a tuple"},
      {"by_tensor.<entry 0>", "has a tensor in its key"},
      {"twice.1", "several tensors"},
      {"tagged.<attributes>", "attributes"},
      {"annotated.<attributes>", "attributes"},
  };
  for (const auto& [name, cause] : causes) check_left_out(contents, name, cause);
  CHECK(data_left_out(contents).size() == causes.size());
  check_left_out(contents, "alias", "argparse.Namespace", false);  // Its tensor was read as "w".
}

TEST_CASE("torch: names that collide, and tensors that nothing refers to") {
  const std::string first = text("w") + tensor();
  const io::Contents collided =
      read_pickle(dict(first + text("a.b") + tensor() + text("a") + dict(text("b") + tensor())));
  CHECK(names_of(collided.arrays) == Names{"w"});
  CHECK(data_left_out(collided) == Names{"a.b"});

  const io::Contents twice = read_pickle(dict(text("1") + tensor() + "q\1" + integer(1) + "h\1"));
  CHECK(names_of(twice.arrays) == Names{"1"});
  CHECK(data_left_out(twice) == Names{});

  CHECK(data_left_out(read_pickle(dict(first) + tensor() + '0')) == Names{"<unnamed>"});
}

TEST_CASE("torch: a file of which nothing can be read says what to do") {
  check_fixture_refused("module.pt", R"(it is a Python object ("torch.nn.modules.linear.Linear") that holds tensors)");
  check_fixture_refused("module.pt", "save its state_dict()");
  check_fixture_refused("old_module.pt", R"("model" is a Python object ("torch.nn.modules.linear.Linear"))");
  check_fixture_refused("numpy.pt", R"(has no tensor that can be read: "w" is a NumPy value)");
  check_fixture_refused("complex.pt", R"("w" has the unsupported element type "torch.ComplexFloatStorage")");
}

TEST_CASE("torch: a state may have no tensors") {
  const std::string empty = global("collections", "OrderedDict") + ")R";
  for (const std::string& pickle : {empty, dict(text("state") + empty + text("epoch") + integer(3))}) {
    const io::Contents contents = read_pickle(pickle);
    CHECK(contents.arrays.empty());
    CHECK(data_left_out(contents) == Names{});
  }
}

TEST_CASE("torch: a call is not made, whichever opcode asks for it") {
  const TemporaryFolder folder;
  const std::string argument = text(folder / "made");
  const std::string function = global("os", "mkdir");
  const Names calls{
      function + tuple(argument) + 'R',
      function + tuple(argument) + "}\x92",
      '(' + function + argument + 'o',
      '(' + argument + "ios\nmkdir\n",
      text("os") + text("mkdir") + '\x93' + tuple(argument) + 'R',
  };
  for (const std::string& call : calls) {
    const io::Contents contents = read_pickle(dict(text_of(text("call"), call, text("w"), tensor())));
    CHECK(names_of(contents.arrays) == Names{"w"});
    check_left_out(contents, "call", "os.mkdir", false);
  }
  CHECK(folder.files().empty());
}

TEST_CASE("torch: the opcodes that today's Python seldom writes") {
  const auto name_given_by = [](const std::string& key) {
    return names_of(read_pickle('(' + key + tensor() + 'd').arrays);
  };
  CHECK(name_given_by("S'a\\x41\\n\\'\\\\'\n") == Names{"aA\n'\\"});
  CHECK(name_given_by("V\xe4\\u91cd\\U0001f600\\x\n") == Names{"\u00e4\u91cd\U0001f600\\x"});
  CHECK(name_given_by("U\2ab") == Names{"ab"});
  CHECK(name_given_by('T' + little_endian(2, 4) + "ab") == Names{"ab"});
  CHECK(name_given_by('\x8d' + little_endian(2, 8) + "ab") == Names{"ab"});
  CHECK(name_given_by(global("callbacks", "Best")) == Names{"callbacks.Best"});
  CHECK(name_given_by("I-12\n") == Names{"-12"});
  CHECK(name_given_by("L140000000000000L\n") == Names{"140000000000000"});
  CHECK(name_given_by('\x8b' + little_endian(2, 4) + "\0\1"s) == Names{"256"});
  CHECK(name_given_by("K\5p7\n0(NN1g7\n20") == Names{"5"});

  const std::string values = "F0.5\n\x82\1\x83\1\1\x84\1\1\1\1\x97\x98\x8e" + little_endian(1, 8) + "x(0";
  CHECK(names_of(read_pickle('(' + values + tensor() + 'l').arrays) == Names{"6"});
}

TEST_CASE("torch: settings may be as deep, circular or repetitive as they like") {
  for (const std::string& setting :
       {'N' + std::string(100'000, '\x85'), "]q\1h\1a"s, 'N' + repeated("q\1h\1\x86", 60)}) {
    CHECK(names_of(read_pickle(dict(text("setting") + setting + text("w") + tensor())).arrays) == Names{"w"});
  }
  const std::string deep_object = global("a", "B") + ")\x81" + tensor() + std::string(100'000, '\x85') + 'b';
  CHECK(data_left_out(read_pickle(list(deep_object + tensor()))) == Names{"0"});
}

}  // namespace
}  // namespace io_test
