"""Recurrent networks, attention layers and rotary embeddings."""

from typing import Any

import torch
from inputs import cube, distinct, image, labels, mask, positions, soft, x, y
from store import Topic
from torch import nn

case = Topic("recurrent_networks")


def recurrent(expression: str, module: nn.Module, *inputs: Any) -> None:
    """The C++ side gives an LSTM's two states beside its outputs, not as a pair."""
    case.randomize(expression, module)
    outputs, state = module(*inputs)
    case(expression, [outputs, *(state if isinstance(state, tuple) else [state])], dict(module.named_parameters()))


h0, c0 = image[:, :, :2, :2]
recurrent("loaded(nn::LSTM<4, 2>())(cube)", nn.LSTM(4, 2), cube)
recurrent("loaded(nn::LSTM<4, 2, no_bias, batch_first>())(x)", nn.LSTM(4, 2, bias=False, batch_first=True), x)
recurrent(
    "loaded(nn::LSTM<4, 2, num_layers<2>, bidirectional, batch_first>())(cube, h0, c0)",
    nn.LSTM(4, 2, 2, bidirectional=True, batch_first=True),
    cube,
    (h0, c0),
)
recurrent("loaded(nn::LSTM<4, 2>())(cube.slice(range<0, 1>))", nn.LSTM(4, 2), cube[:1])
recurrent("loaded(nn::GRU<4, 2, no_bias>())(cube)", nn.GRU(4, 2, bias=False), cube)
recurrent(
    "loaded(nn::GRU<4, 2, num_layers<2>, bidirectional, batch_first>())(cube, h0)",
    nn.GRU(4, 2, 2, bidirectional=True, batch_first=True),
    cube,
    h0,
)
recurrent("loaded(nn::RNN<4, 4, num_layers<3>>())(x, y)", nn.RNN(4, 4, 3), x, y)
recurrent(
    "loaded(nn::RNN<4, 2, nn::relu, bidirectional>())(cube)",
    nn.RNN(4, 2, nonlinearity="relu", bidirectional=True),
    cube,
)
recurrent("loaded(nn::GRU<4, 2, num_layers<2>, nn::dropout(0.5)>())(x)", nn.GRU(4, 2, 2, dropout=0.5).eval(), x)
recurrent("loaded(nn::GRU<4, 2, num_layers<2>, nn::dropout(1)>())(x)", nn.GRU(4, 2, 2, dropout=1), x)

case = Topic("multihead_attention")


def attention(expression: str, module: nn.Module, *inputs: torch.Tensor, **masks: torch.Tensor) -> None:
    """PyTorch's masks of bools are true where a query does not attend."""
    case.randomize(expression, module)
    case(expression, module(*inputs, need_weights=False, **masks)[0], dict(module.named_parameters()))


memory, other = image[..., 0].mT, image[..., 1].mT
later = torch.ones(3, 3).triu(1).bool()
attention("loaded(nn::MultiheadAttention<4, 2>())(cube)", nn.MultiheadAttention(4, 2), cube, cube, cube)
attention("loaded(nn::MultiheadAttention<4, 2>())(cube, soft, cube)", nn.MultiheadAttention(4, 2), cube, soft, cube)
attention(
    "loaded(nn::MultiheadAttention<4, 1, no_bias>())(x, causal)",
    nn.MultiheadAttention(4, 1, bias=False),
    *(x, x, x),
    attn_mask=later,
)
attention(
    "loaded(nn::MultiheadAttention<4, 2, no_bias>())(x, y, x, added)",
    nn.MultiheadAttention(4, 2, bias=False),
    *(x, y, x),
    attn_mask=y[:, :3],
)
attention(
    "loaded(nn::MultiheadAttention<4, 2, batch_first>())(cube, is_token, causal)",
    nn.MultiheadAttention(4, 2, batch_first=True),
    *(cube, cube, cube),
    attn_mask=later,
    key_padding_mask=labels[:, :3] == -100,
)
attention(
    "loaded(nn::MultiheadAttention<4, 2, batch_first>())(cube, memory, other, mask.transpose())",
    nn.MultiheadAttention(4, 2, batch_first=True),
    *(cube, memory, other),
    attn_mask=~mask.T,
)


def angles(at: torch.Tensor, width: int, base: float) -> torch.Tensor:
    """PyTorch has no rotary layer. These are the published formulas, in float64 so that far positions are right."""
    return at.double()[..., None] / base ** (torch.arange(0, width, 2).double() / width)


def by_halves(rows: torch.Tensor, at: torch.Tensor, base: float = 10000) -> torch.Tensor:
    angle = angles(at, rows.shape[-1], base).tile(2)
    front, back = rows.chunk(2, -1)
    return (rows * angle.cos() + torch.cat([-back, front], -1) * angle.sin()).to(rows.dtype)


def by_neighbours(rows: torch.Tensor, at: torch.Tensor, base: float = 10000) -> torch.Tensor:
    pairs = torch.view_as_complex(rows.double().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.exp(1j * angles(at, rows.shape[-1], base))).flatten(-2).to(rows.dtype)


case = Topic("rotary_embeddings")
case("nn::RotaryEmbedding<6>()(image)", by_halves(image, torch.arange(5)))
case("nn::RotaryEmbedding<6, nn::interleaved>(500)(image, start)", by_neighbours(image, 7 + torch.arange(5), 500))
case("nn::RotaryEmbedding<6>(500'000)(image, 100'000)", by_halves(image, 100_000 + torch.arange(5), 500_000))
case("nn::RotaryEmbedding<4>()(cube, far)", by_halves(cube, positions * 1_000_000 - 99_999))
case("nn::RotaryEmbedding<4, nn::interleaved>()(cube, distinct.slice(at<0>))", by_neighbours(cube, distinct[0]))
case(
    "nn::RotaryEmbedding<4>()(x.detach().cast(dtype<half>), 100'000)",
    by_halves(x.detach().half(), 100_000 + torch.arange(3)),
)

case = Topic("initial_weights_for_sequences")
torch.manual_seed(0)
networks = [nn.LSTM(16, 64, 2, bidirectional=True) for _ in range(1024)]
cells = [nn.RNNCell(16, 64) for _ in range(1024)]
layers = [nn.MultiheadAttention(64, 2) for _ in range(256)]
for expression, draws in {
    "Bidirectional().cell<1>().weight_ih": [each.weight_ih_l1 for each in networks[:32]],
    "Bidirectional().cell<0, 1>().bias_hh": [each.bias_hh_l0_reverse for each in networks],
    "nn::RNNCell<16, 64>().weight_ih": [each.weight_ih for each in cells],
    "nn::MultiheadAttention<64, 2>().in_proj_weight": [each.in_proj_weight for each in layers],
    "nn::MultiheadAttention<64, 2>().out_proj.weight": [each.out_proj.weight for each in layers],
}.items():
    case.distribution(expression, torch.stack(draws))
case("nn::MultiheadAttention<64, 2>().in_proj_bias.detach()", layers[0].in_proj_bias.detach())
case("nn::MultiheadAttention<64, 2>().out_proj.bias.detach()", layers[0].out_proj.bias.detach())
