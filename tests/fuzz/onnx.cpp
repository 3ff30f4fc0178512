// The ONNX reader: its messages, the linking of graphs and functions, and the elements of its tensors.
#include "target.hpp"
#include "tinygrad/onnx/linked_model.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fuzz;
  try_reader(as_text(data, size), [](const io::Bytes& file) {
    tinygrad::detail::onnx::LinkedModel model;
    model.path = file_name;
    model.file = file;
    tinygrad::detail::onnx::Linker::link(model);
    io::Contents contents;
    for (const auto& initializer : model.initializers) {
      if (initializer.array.deferred) initializer.array.deferred->finish();
      if (model.unsupported.empty()) contents.arrays.push_back(initializer.array);
    }
    return contents;
  });
  return 0;
}
