"""Time one float32 workload in the Python tinygrad, on its CPU backend, and print the result as one JSON line.

The workloads are those of peer_torch.py, which is not imported because PyTorch would count towards the
peak memory. Every step runs under TinyJit. tinygrad's own variables, such as BEAM, apply.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial

from timing import Step, add_timing_options, measure
from tinygrad import Context, Device, Tensor, TinyJit, nn

Layer = Callable[[Tensor], Tensor]

BATCH = 8


def randn(*shape: int) -> Tensor:
    return Tensor.randn(*shape).contiguous().realize()


def token_ids(*shape: int) -> Tensor:
    return Tensor.randint(*shape, high=VOCAB).contiguous().realize()


def stored_state(model: object) -> list[Tensor]:
    """Gives each of the model's tensors a buffer, or constant ones would be folded into the kernels."""
    state: list[Tensor] = nn.state.get_parameters(model)
    for tensor in state:
        tensor.replace(tensor.clone().realize())
    return state


def infer(forward: Callable[[], Tensor]) -> Step:
    replay: Step = TinyJit(lambda: forward().contiguous().realize())
    return replay


def train(loss: Callable[[], Tensor], inputs: list[Tensor], optimizer: nn.optim.Optimizer | None = None) -> Step:
    """Stores the gradient of each of `inputs`, and applies those of the optimizer's parameters."""
    leaves = inputs + (optimizer.params if optimizer else [])

    def step() -> Tensor:
        with Context(TRAINING=1):
            for leaf in leaves:
                leaf.grad = None
            value = loss().backward()
            gradients = [leaf.grad.contiguous() for leaf in inputs]
            return value.realize(*gradients, *(optimizer.schedule_step() if optimizer else []))

    replay: Step = TinyJit(step)
    return replay


class Chain:
    def __init__(self, *layers: Layer) -> None:
        self.layers = list(layers)

    def __call__(self, x: Tensor) -> Tensor:
        return x.sequential(self.layers)


def mnist() -> Step:
    x = randn(128, 1, 28, 28)
    conv1, conv2, dense = randn(32, 1, 3, 3), randn(64, 32, 3, 3), randn(1600, 10)

    def loss() -> Tensor:
        h = x.conv2d(conv1).relu().max_pool2d()
        return (h.conv2d(conv2).relu().max_pool2d().flatten(1) @ dense).log_softmax(1).mean()

    return train(loss, [conv1, conv2, dense])


def conv_bn(cin: int, cout: int, kernel: int = 1, stride: int = 1) -> Chain:
    return Chain(nn.Conv2d(cin, cout, kernel, stride, kernel // 2, bias=False), nn.BatchNorm(cout))


class Bottleneck:
    """Block `index` of ResNet-50 v1.5 layer `layer`, both counted from 1."""

    def __init__(self, layer: int, index: int) -> None:
        width, side = 32 << layer, 112 >> layer
        stride = 2 if index == 1 and layer > 1 else 1
        cin = width * (stride if index == 1 else 4)
        self.input_shape = (cin, side * stride, side * stride)
        self.output_shape = (4 * width, side, side)
        self.body = Chain(
            conv_bn(cin, width), Tensor.relu, conv_bn(width, width, 3, stride), Tensor.relu, conv_bn(width, 4 * width)
        )
        self.shortcut = conv_bn(cin, 4 * width, 1, stride) if index == 1 else Chain()

    def __call__(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


def resnet_block(layer: int, index: int) -> Step:
    block = Bottleneck(layer, index)
    x, upstream = randn(BATCH, *block.input_shape), randn(BATCH, *block.output_shape)
    return train(lambda: (block(x) * upstream).sum(), [x], nn.optim.SGD(stored_state(block), lr=1e-3))


def global_average(x: Tensor) -> Tensor:
    return x.mean((2, 3))


def resnet50_infer() -> Step:
    depths = enumerate((3, 4, 6, 3), start=1)
    blocks = [Bottleneck(layer, index + 1) for layer, depth in depths for index in range(depth)]
    stem = Chain(conv_bn(3, 64, 7, 2), Tensor.relu, lambda x: x.max_pool2d(3, stride=2, padding=1))
    model, x = Chain(stem, *blocks, global_average, nn.Linear(2048, 1000)), randn(1, 3, 224, 224)
    stored_state(model)
    return infer(lambda: model(x))


# One row per stage: repeats, kernel, stride of the first block, expansion, output channels.
EFFICIENTNET_B2 = (
    (2, 3, 1, 1, 16),
    (3, 3, 2, 6, 24),
    (3, 5, 2, 6, 48),
    (4, 3, 2, 6, 88),
    (4, 5, 1, 6, 120),
    (5, 5, 2, 6, 208),
    (2, 3, 1, 6, 352),
)


def same_conv_bn(cin: int, cout: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> Chain:
    """Pads kernel // 2 on every side, but one less on the top and left at stride 2."""
    padding = (kernel // 2 - (stride - 1), kernel // 2) * 2
    conv = nn.Conv2d(cin, cout, kernel, stride, padding, groups=groups, bias=False)
    return Chain(conv, nn.BatchNorm(cout, track_running_stats=False))


class MBConv:
    def __init__(self, cin: int, cout: int, kernel: int, stride: int, expansion: int) -> None:
        wide = cin * expansion
        self.residual = cin == cout and stride == 1
        expand = Chain(same_conv_bn(cin, wide), Tensor.silu) if expansion > 1 else Chain()
        self.body = Chain(expand, same_conv_bn(wide, wide, kernel, stride, wide), Tensor.silu, same_conv_bn(wide, cout))

    def __call__(self, x: Tensor) -> Tensor:
        return self.body(x) + x if self.residual else self.body(x)


def efficientnet_b2() -> Chain:
    blocks, cin = [], 32
    for repeats, kernel, stride, expansion, cout in EFFICIENTNET_B2:
        for index in range(repeats):
            blocks.append(MBConv(cin, cout, kernel, 1 if index else stride, expansion))
            cin = cout
    head = Chain(same_conv_bn(cin, 1408), Tensor.silu, global_average, nn.Linear(1408, 1000))
    return Chain(same_conv_bn(3, 32, 3, 2), Tensor.silu, *blocks, head)


def efficientnet(*, trains: bool) -> Step:
    model, x, y = efficientnet_b2(), randn(BATCH, 3, 224, 224), randn(BATCH, 1000)
    state = stored_state(model)

    def loss() -> Tensor:
        return (model(x).log_softmax(1) * y).mean()

    return train(loss, [], nn.optim.SGD(state, lr=1e-3)) if trains else infer(loss)


LAYERS, HEADS, WIDTH, VOCAB, CONTEXT = 12, 12, 768, 50257, 1024


class TransformerBlock:
    def __init__(self) -> None:
        self.qkv = Chain(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.mlp = Chain(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), Tensor.gelu, nn.Linear(4 * WIDTH, WIDTH))

    def __call__(self, x: Tensor, cache: Tensor | None, position: int) -> Tensor:
        """With a cache, `x` is one token, which is stored at `position` and sees all before it."""
        q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, 2))
        if cache is not None:
            cache[:, :, :, position : position + 1].assign(Tensor.stack(k, v)).realize()
            k, v = cache[0, :, :, : position + 1], cache[1, :, :, : position + 1]
        heads = q.scaled_dot_product_attention(k, v, is_causal=cache is None)
        x = x + self.merge(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT2:
    def __init__(self) -> None:
        self.tokens = nn.Embedding(VOCAB, WIDTH)
        self.positions = Tensor.normal(CONTEXT, WIDTH, std=0.02)
        self.blocks = [TransformerBlock() for _ in range(LAYERS)]
        self.norm = nn.LayerNorm(WIDTH)

    def __call__(self, ids: Tensor, caches: list[Tensor] | None = None, position: int = 0) -> Tensor:
        x = self.tokens(ids) + self.positions[position : position + ids.shape[1]]
        for index, block in enumerate(self.blocks):
            x = block(x, caches[index] if caches else None, position)
        return self.norm(x) @ self.tokens.weight.T


def gpt2_train() -> Step:
    model, ids, targets = GPT2(), token_ids(4, 64), token_ids(4, 64)
    optimizer = nn.optim.Adam(stored_state(model), lr=1e-4)
    return train(lambda: model(ids).sparse_categorical_crossentropy(targets), [], optimizer)


def gpt2_decode() -> Step:
    model, token = GPT2(), token_ids(1, 1)
    caches = [randn(2, 1, HEADS, CONTEXT, WIDTH // HEADS) for _ in range(LAYERS)]
    stored_state(model)
    return infer(lambda: model(token, caches, 128))


def matmul_1024() -> Step:
    a, b = randn(1024, 1024), randn(1024, 1024)
    return infer(lambda: a @ b)


def softmax() -> Step:
    x = randn(4096, 4096)
    return infer(lambda: x.softmax(-1))


def tiny() -> Step:
    total = TinyJit(lambda a, b, c: (a * b + c).relu().sum().realize())
    a, b, c = randn(16, 16), randn(16, 16), randn(16, 16)
    return lambda: total(a, b, c).item()


WORKLOADS: dict[str, Callable[[], Step]] = {
    "mnist": mnist,
    **{f"resnet_{layer}_{index}": partial(resnet_block, layer, index) for layer in (1, 2, 3, 4) for index in (1, 2)},
    "efficientnet_forward": partial(efficientnet, trains=False),
    "efficientnet_train": partial(efficientnet, trains=True),
    "gpt2_train": gpt2_train,
    "gpt2_decode": gpt2_decode,
    "resnet50_infer": resnet50_infer,
    "matmul_1024": matmul_1024,
    "softmax": softmax,
    "tiny": tiny,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    add_timing_options(parser)
    args = parser.parse_args()

    with Context(DEV="CPU"):
        Tensor.manual_seed(0)
        wait = Device["CPU"].synchronize  # Kernels run on worker threads.
        timing = measure(WORKLOADS[args.workload](), wait, args.steps, args.seconds)
        print(json.dumps({"workload": args.workload, **timing}))


if __name__ == "__main__":
    main()
