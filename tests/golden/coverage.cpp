// Every name in docs/api.md is used by a stored case, every stored topic has a test, and a topic's test fails unless it
// compares all its cases. So a new operation fails here until it is compared with PyTorch.
#include <doctest/doctest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "golden/api_index.hpp"
#include "golden/comparison.hpp"

using namespace tests::golden;

namespace {

/// These compute no values, or none that PyTorch has. The tests of io/, export/, distributed/ and models/ cover them.
bool is_exempt_section(const std::string& section) {
  return section == "Files" || section == "Running and inspecting" || section == "In other headers";
}

std::vector<std::string> exempt_names() {
  return names_in_code(
      // Types, and their facts at compile time.
      "half bfloat16 Expr TensorOf dim value_type E::shape ndim numel upto bound_of AnyTensor as dtype_name Error "
      "Optimizer Schedule "
      // These move or share values as they are.
      "realize = item copy_to std::cout x from_blob data "
      // Switches, and the making of modules.
      "manual_seed Training NoGrad tracks_grad TINYGRAD_MODULE get_parameters "
      // Host data in the shapes of types, which PyTorch has no need of.
      "batches samples labels Batches Samples with_bucket "
      // It takes several processes, and distributed/ compares it with one.
      "synced");
}

bool has_stored_case(const PublicName& entry) {
  for (const auto& topic : stored().topics) {
    for (const auto& each : topic.second) {
      if (uses(each.first, entry.name, entry.section == "Tags")) return true;
    }
  }
  return false;
}

/// With a space after each.
std::string names_without_values(const std::vector<PublicName>& names) {
  const std::vector<std::string> exempt = exempt_names();
  std::string missing;
  for (const PublicName& entry : names) {
    // An operation is never exempt, even if something else has its name.
    const bool is_listed = entry.section != "Operations" && std::ranges::count(exempt, entry.name) > 0;
    if (!is_listed && !is_exempt_section(entry.section) && !has_stored_case(entry)) missing += entry.name + " ";
  }
  return missing;
}

}  // namespace

TEST_CASE("every public name has PyTorch's values") {
  std::ifstream index(folder() / "../../docs/api.md");
  const std::vector<PublicName> names = public_names(index);
  const std::string missing = names_without_values(names);
  CHECK_MESSAGE(missing.empty(), "docs/api.md has names that no case in tests/golden uses: ", missing);

  // This also notices an index that could not be read.
  for (const std::string& exempt : exempt_names()) {
    const bool is_public = std::ranges::any_of(names, [&](const PublicName& entry) { return entry.name == exempt; });
    CHECK_MESSAGE(is_public, "docs/api.md no longer has the exempt name ", exempt);
  }
}

TEST_CASE("the benchmark of operations times every operation that does work of its own") {
  std::vector<std::string> expressions;
  for (const auto& file : std::filesystem::directory_iterator(folder() / "../../bench/operations")) {
    std::ifstream source(file.path());
    for (std::string line; std::getline(source, line);) {
      const std::size_t start = line.find("), ") + 3;
      if (line.starts_with("  TIME((")) expressions.push_back(line.substr(start, line.size() - start - 2));
    }
  }
  std::ifstream index(folder() / "../../docs/api.md");
  std::string untimed;
  for (const auto& [section, name] : public_names(index)) {
    const auto times_it = [&name = name](const std::string& expression) { return uses(expression, name, false); };
    if (section == "Operations" && !std::ranges::any_of(expressions, times_it)) untimed += name + " ";
  }
  // Other spellings of timed operations, plain views, and what PyTorch has no need of.
  CHECK(untimed ==
        "add sub mul div mod neg eq ne allclose bitwise_and bitwise_or bitwise_xor bitwise_not logical_not lshift "
        "rshift clip swish reshape unflatten squeeze permute rearrange contiguous contiguous_backward split meshgrid "
        "first padded extent positions sequential ");
}

TEST_CASE("every stored topic has a test") {
  for (const auto& topic : stored().topics) {
    CHECK_MESSAGE(tested_topics().contains(topic.first), "there is no GOLDEN_TOPIC(", topic.first, ")");
  }
}

TEST_CASE("a new name lacks values, even if it looks like one that has them") {
  std::istringstream index(R"(
## Operations
| `relu prelu`, `x.arg(a, b)`; the functions `mask keepdim` | [A part, a variable and a tag, unlike `relu7`](link) |
| `\| \|\| && item` | [Operators, and the name of something exempt](link) |
## Tags
| `axis<...>`, `reduction::max argmax` | [An operation](link) |
## Files
| `load_anything` | [Exempt](link) |
## A new section
| `nn::Linear<In, Out> Bilinear` | [A layer](link) |
)");
  CHECK(names_without_values(public_names(index)) == "prelu arg mask keepdim || && item argmax Bilinear ");
}
