"""Whatever draws random numbers. The generators differ, so only the distributions can agree."""

from collections.abc import Callable

import torch
from inputs import class_weights, x
from store import Topic
from torch import nn
from torch.nn import functional as F
from torch.nn import init

MANY = 2**20


def drawn(initializer: Callable[[torch.Tensor], torch.Tensor], *shape: int) -> torch.Tensor:
    return torch.stack([initializer(torch.empty(shape)) for _ in range(MANY // torch.Size(shape).numel())])


torch.manual_seed(0)
compare = Topic("random_tensors").distribution
compare("rand<64, 64>()", torch.rand(MANY))
compare("randn<64, 64>()", torch.randn(MANY))
compare("uniform<64, 64>()", torch.empty(MANY).uniform_())
compare("uniform<64, 64>(-3, 2)", torch.empty(MANY).uniform_(-3, 2))
compare("normal<64, 64>()", torch.empty(MANY).normal_())
compare("normal<64, 64>(-3, 2)", torch.empty(MANY).normal_(-3, 2))
compare("randn<64, 64>(dtype<double>)", torch.randn(MANY, dtype=torch.double))
compare("randint<64, 64>(-3, 4)", torch.randint(-3, 4, [MANY], dtype=torch.int32))
compare("rand_like(square)", torch.rand(MANY))
compare("randn_like(square)", torch.randn(MANY))
compare("glorot_uniform<64, 16, 2, 2>()", drawn(init.xavier_uniform_, 64, 16, 2, 2))
compare("kaiming_uniform<64, 16, 2, 2>()", drawn(init.kaiming_uniform_, 64, 16, 2, 2))
compare("kaiming_normal<64, 16, 2, 2>()", drawn(init.kaiming_normal_, 64, 16, 2, 2))

# These differences have the right distribution only if draws, neighbours and places are independent.
compare("rand<64, 64>() - rand<64, 64>()", torch.rand(MANY) - torch.rand(MANY))
compare("randn<4096>().unflatten(axis<0>, shape<-1, 4>).sum(axis<1>)", torch.randn(MANY, 4).sum(1))
shuffles = torch.stack([torch.randperm(4096) for _ in range(256)])
compare("randperm<4096>() - arange<4096>()", (shuffles - torch.arange(4096)).int())
rates = torch.cat([class_weights, torch.zeros(1)])
compare("rates.expand(shape<4096, 4>).multinomial()", rates.expand(MANY, 4).multinomial(1).int())

case = Topic("dropout")
case("x.dropout()", F.dropout(x, training=False))
case("nn::Dropout()(x)", nn.Dropout().eval()(x))
case("x.dropout(0)", F.dropout(x, 0))
case("x.dropout(1)", F.dropout(x, 1))
case.distribution("square.dropout()", F.dropout(torch.ones(MANY)))
case.distribution("square.dropout(0.2)", F.dropout(torch.ones(MANY), 0.2))
case.distribution("nn::Dropout()(square)", nn.Dropout()(torch.ones(MANY)))
case.distribution("often(square)", nn.Dropout(0.7)(torch.ones(MANY)))

case = Topic("initial_weights")
layers = {
    "nn::Linear<16, 256>()": lambda: nn.Linear(16, 256),
    "nn::Conv2d<8, 256, 2, groups<2>>()": lambda: nn.Conv2d(8, 256, 2, groups=2),
    "nn::ConvTranspose2d<4, 256, 2>()": lambda: nn.ConvTranspose2d(4, 256, 2),
    "nn::Embedding<256, 16>()": lambda: nn.Embedding(256, 16),
    "nn::LSTMCell<16, 64>()": lambda: nn.LSTMCell(16, 64),
    "nn::GRUCell<16, 64>()": lambda: nn.GRUCell(16, 64),
}
for expression, make in layers.items():
    states = [make().state_dict() for _ in range(1024)]
    for name in states[0]:
        case.distribution(f"{expression}.{name}", torch.stack([state[name] for state in states]))
case("nn::get_state_dict(nn::BatchNorm<4>())", nn.BatchNorm1d(4).state_dict())
case("nn::get_state_dict(nn::LayerNorm<4>())", nn.LayerNorm(4).state_dict())
case("nn::get_state_dict(nn::GroupNorm<2, 4>())", nn.GroupNorm(2, 4).state_dict())
case("nn::get_state_dict(nn::RMSNorm<4>())", nn.RMSNorm(4).state_dict())
