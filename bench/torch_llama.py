"""A Llama with the sizes of SmolLM2-135M, for peer_torch.py."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right

LAYERS, HEADS, KV_HEADS, WIDTH, HIDDEN, CONTEXT = 30, 9, 3, 576, 1536, 2048
CHANNELS = WIDTH // HEADS


def rotated(x: Tensor, turns: Tensor) -> Tensor:
    """`turns` has the cosines and then the sines."""
    first, second = x.chunk(2, -1)
    cosines, sines = turns.to(x.dtype)
    return torch.cat([first * cosines - second * sines, second * cosines + first * sines], -1)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, (HEADS + 2 * KV_HEADS) * CHANNELS, bias=False)
        self.merge = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate_and_up = nn.Linear(WIDTH, 2 * HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Tensor, turns: Tensor, cache: Tensor | None, position: int) -> Tensor:
        heads = self.qkv(self.first_norm(x)).unflatten(2, (-1, CHANNELS)).transpose(1, 2)
        q, k, v = heads.split([HEADS, KV_HEADS, KV_HEADS], 1)
        q, k = rotated(q, turns), rotated(k, turns)
        length = x.shape[1]
        if cache is not None:
            cache[0, :, :, position : position + length], cache[1, :, :, position : position + length] = k, v
            k, v = cache[:, :, :, : position + length]
        mask = causal_lower_right(length, position + length) if length > 1 else None
        x = x + self.merge(F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True).transpose(1, 2).flatten(2))
        gate, up = self.gate_and_up(self.second_norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


class Llama(nn.Module):
    VOCABULARY = 49152

    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.empty(self.VOCABULARY, WIDTH).normal_(std=0.02))
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm = nn.RMSNorm(WIDTH)
        angles = torch.arange(CONTEXT)[:, None] * 10000 ** -(torch.arange(0, CHANNELS, 2) / CHANNELS)
        self.turns = torch.stack([angles.cos(), angles.sin()])

    def empty_caches(self) -> list[Tensor]:
        return [self.tokens.new_zeros(2, 1, KV_HEADS, CONTEXT, CHANNELS) for _ in self.layers]

    def hidden(self, ids: Tensor, caches: list[Tensor] | None = None, position: int = 0) -> Tensor:
        x, turns = F.embedding(ids, self.tokens), self.turns[:, position : position + ids.shape[1]]
        for index, layer in enumerate(self.layers):
            x = layer(x, turns, caches[index] if caches else None, position)
        return self.norm(x)

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, self.tokens)

    def forward(self, ids: Tensor) -> Tensor:
        return self.logits(self.hidden(ids))
