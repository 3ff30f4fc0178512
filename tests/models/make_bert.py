"""Write bert.safetensors: a tiny BERT's weights, and what Hugging Face's transformers computes with them.

Needs torch and transformers. The tests read the file, and need no Python.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import BertConfig, BertForSequenceClassification

TINY = BertConfig(
    num_hidden_layers=2,
    num_attention_heads=2,
    hidden_size=8,
    intermediate_size=12,
    vocab_size=23,
    max_position_embeddings=12,
    pad_token_id=None,  # Else that token's embedding would get no gradient.
)


def main() -> None:
    torch.manual_seed(0)
    classifier = BertForSequenceClassification(TINY).eval()
    for name, parameter in classifier.named_parameters():
        if "_embeddings" in name:
            parameter.data *= 0.05  # So small that another eps would show.
        else:
            parameter.data += 0.5 * torch.randn_like(parameter)  # So large that a wrong key would.
    model = classifier.bert

    tokens, types = torch.randint(23, (3, 7)), torch.randint(2, (3, 7))
    mask = (torch.arange(7) < torch.tensor([[4], [7], [2]])).long()
    paired = model(tokens, mask, types)
    paired.pooler_output.sum().backward()
    masked = model(tokens, mask).last_hidden_state
    mean = (masked * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    values = {
        "tokens": tokens.int(),
        "types": types.int(),
        "mask": mask.int(),
        "plain": model(tokens).last_hidden_state,
        "paired": paired.last_hidden_state,
        "pooled": paired.pooler_output,
        "position_gradient": model.embeddings.position_embeddings.weight.grad,
        "query_gradient": model.encoder.layer[0].attention.self.query.weight.grad,
        "embeddings": torch.nn.functional.normalize(mean),
        **{f"weights.{name}": weight for name, weight in classifier.state_dict().items()},
    }
    save_file({name: value.detach() for name, value in values.items()}, Path(__file__).with_name("bert.safetensors"))


if __name__ == "__main__":
    main()
