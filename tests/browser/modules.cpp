// Exports for "wasm", built by the command on their first line, and called from Node.js.
#include <cstdint>
#include <fstream>
#include <string>
#include <tinygrad.hpp>
#include <tuple>

#include "export/compiled.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

void build_module(const TemporaryFolder& folder, const std::string& name = "model") {
  std::string line;
  std::getline(std::ifstream(folder / (name + ".c")), line);
  const std::size_t start = line.find("clang");
  output_of(line.substr(start, line.find("...") - start) + strict + (folder / (name + ".c")) + " -o " +
            (folder / (name + ".wasm")));
}

/// Runs `script` in `folder`, with `step` ready for it.
void run_script(const TemporaryFolder& folder, const std::string& script, bool has_weights = true) {
  std::ofstream(folder / "test.mjs") << R"js(
import assert from 'assert/strict';
import {readFileSync as read, writeFileSync as write} from 'fs';
import {instantiate} from './model.mjs';
const step = await instantiate({wasm: read('model.wasm'))js"
                                     << (has_weights ? ", weights: read('model.safetensors')" : "") << "});\n"
                                     << script;
  output_of("cd " + (folder / "") + " && node test.mjs");
}

}  // namespace

TEST_CASE("a module trains as the library does, and saves a state that the library loads") {
  const TemporaryFolder folder;
  const nn::Sequential<nn::Conv2d<1, 8, 3>, nn::BatchNorm<8>, nn::GELU, nn::Flatten, nn::Dropout, nn::Linear<32, 3>>
      net;
  const nn::optim::Adam adam(nn::get_parameters(net), {.lr = 0.01, .eps = 0.01});
  const Training training;
  const auto step = jit([&](const Tensor<float, 4, 1, 4, 4>& x, const Tensor<std::int64_t, 4>& y) {
    adam.zero_grad();
    net(x.sin()).cross_entropy(y).backward();
    adam.step();
  });
  const Tensor x = arange<64>().cast(dtype<float>).reshape(shape<4, 1, 4, 4>);
  const Tensor<std::int64_t, 4> y{0, 2, 1, 2};
  nn::StateDict state = nn::get_state_dict(net, "a \"net\"\n*/");
  state.merge(nn::get_state_dict(adam));
  export_c(step, {.path = folder / "model", .names = state, .target = "wasm"}, x, y);
  build_module(folder);
  run_script(folder, R"js(
assert.deepEqual(WebAssembly.Module.imports(new WebAssembly.Module(read('model.wasm'))), []);
const x = Float32Array.from({length: 64}, (_, i) => i);
const y = BigInt64Array.of(0n, 2n, 1n, 2n);
for (let i = 0; i < 2; ++i) assert.equal(step.run(x, y), undefined);
const saved = step.save();

assert.throws(() => step.run(x), /needs 2 arguments, got 1/);
assert.throws(() => step.run(x.subarray(1), y), /argument 0 .* needs 64 elements, got 63/);
assert.throws(() => step.run(x, [0, 2, 1, 2]), /argument 1 must be of type BigInt64Array, got Array/);
const changed = (from, to) => Buffer.from(Buffer.from(saved).toString('latin1').replace(from, to), 'latin1');
assert.throws(() => step.load(saved.subarray(0, saved.length - 1)), /is cut off/);
assert.throws(() => step.load(Buffer.from('<!DOCTYPE html>')), /not safetensors/);
assert.throws(() => step.load(changed('{"__', '["__')), /not JSON/);
assert.throws(() => step.load(changed('"lr"', '"rl"')), /"rl" is unknown/);
assert.throws(() => step.load(changed('[3,32]', '[32,3]')), /must be F32 \[3,32\], got F32 \[32,3\]/);
assert.deepEqual(step.save(), saved);

const resumed = await instantiate({wasm: read('model.wasm'), weights: saved.buffer});
resumed.run(x, y);
write('trained.safetensors', resumed.save());
)js");
  for (int i = 0; i < 3; ++i) step(x, y);
  check_same(nn::safe_load(folder / "trained.safetensors").without("random_state"), state,
             {.relative = 1e-4, .absolute = 1e-5});
}

TEST_CASE("a module takes and gives lengths, narrow types and several results") {
  const TemporaryFolder folder;
  const Tensor<float, 2, 2> matrix{{0, 2}, {4, 0}};
  const auto step = [&](const Tensor<float, upto<5>, 2>& rows, const Tensor<bool, upto<5>>& kept,
                        const Tensor<half>& scale) {
    return std::tuple{Tensor(matrix.solve(rows.unsqueeze(axis<2>)).squeeze(axis<2>)), Tensor(kept.nonzero()),
                      Tensor(scale * 2)};
  };
  const auto write = [&](const char* name, Weights weights) {
    export_c(step, {.path = folder / name, .target = "wasm", .weights = weights}, Tensor<float, upto<5>, 2>(),
             Tensor<bool, upto<5>>(), Tensor<half>());
    build_module(folder, name);
  };
  write("model", Weights::embedded);
  write("other", Weights::none);
  run_script(folder, R"js(
const rows = {data: Float32Array.of(2, 4, 6, 8, 0, 0), shape: [3, 2]};
const kept = {data: Uint8Array.of(0, 1, 0, 1), shape: [4]};
const one = Uint16Array.of(0x3c00);
assert.deepEqual(step.run(rows, kept, one), [
  {data: Float32Array.of(1, 1, 2, 3, 0, 0), shape: [3, 2]}, {data: Int32Array.of(1, 3), shape: [2, 1]}, Uint16Array.of(0x4000)]);
assert.throws(() => step.run(rows.data, kept, one), /must be {data, shape}/);
assert.throws(() => step.run({...rows, shape: [6, 2]}, kept, one), /needs the shape \(up to 5, 2\), got \(6, 2\)/);
assert.throws(() => step.run({...rows, shape: [2, 2]}, kept, one), /needs 4 elements, got 6/);
assert.throws(() => step.save(), /embedded/);
await assert.rejects(instantiate({wasm: read('other.wasm')}), /not built from the same export/);
)js",
             false);

  std::ofstream(folder / "typed.mts") << R"ts(
import {Shaped, Step} from './model.mjs';
export function use(step: Step, rows: Shaped<Float32Array>, kept: Shaped<Uint8Array>): Int32Array {
  // @ts-expect-error
  step.run(kept, kept, new Uint16Array(1));
  return step.run(rows, kept, new Uint16Array(1))[1].data;
}
)ts";
  output_of("tsc --noEmit --strict --target es2022 --module node16 --typeRoots none " + (folder / "typed.mts"));
}

TEST_CASE("what a module cannot do is refused") {
  const TemporaryFolder folder;
  const auto twice = [](const auto& x) { return x * 2; };
  check_error([&] { export_c(twice, {.path = folder / "model", .target = "wasm", .main = true}, zeros<4>()); },
              {"main"});
  check_error([&] { export_c(twice, {.path = folder / "model", .target = "wasm"}, zeros<1 << 29>()); }, {"4 GiB"});
}
