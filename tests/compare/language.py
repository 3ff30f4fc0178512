"""The tokenizer, GPT-2 and fine-tuning, against Hugging Face's transformers."""

import random
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from common import Ours, Result, largest_difference
from transformers import AutoTokenizer, GPT2LMHeadModel

REPOSITORY = "openai-community/gpt2"
SEPARATOR = b"\xff"
PROSE = Path(__file__).with_name("prose.txt")

FRAGMENTS = [
    *["'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'S", "'", "\u2019s", "<|endoftext|>", "<|endoftext", "|>", "<|"],
    *[" ", " ", "  ", "   ", "\n", "\n\n", "\r\n", "\t", *"\0\x0b\x0c\x1c\x1f\x7f\x85\xa0\xad"],
    *"\u1680\u180e\u2003\u200b\u200d\u2028\u2029\u202f\u3000\ufeff\ufffd",
    *["the", "The", "a", "aaaaaaa", "naïve", "e\u0301", "\u0301", "Straße", "İ", "привет", "日本語", "한국어", "مرحبا"],
    *["नमस्ते", "ภาษาไทย", "0", "2024", "3.14", "²", "½", "٣", "Ⅷ", "!", "...", "--", "====", "_", "$", "€"],
    *["🙂", "👍🏽", "👩\u200d👩\u200d👧", "🇳🇿", "❤\ufe0f", "\U0002ebf0", "\U00031350", "\U0010ffff"],
]


def texts_to_encode(generator: random.Random) -> list[str]:
    """Every character beside each class of neighbour, random mixtures of awkward fragments, and very long words."""
    characters = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    # A following contraction is a word only after a letter, a digit or a space, so a wrong class changes the tokens.
    texts = ["".join(f"a{c}'s1{c}'t\n\n{c} " for c in characters[at : at + 64]) for at in range(0, len(characters), 64)]
    texts += ["".join(generator.choices(FRAGMENTS, k=generator.randrange(30))) for _ in range(50_000)]
    return [*texts, *(fragment * 20_000 for fragment in ("a", " ", "\n", "9", "日", "ab")), PROSE.read_text()]


def newer_characters(encode: Callable[[str], list[int]]) -> dict[int, str]:
    """Maps to U+FFFD the letters and numbers that Hugging Face knows but this system does not, as Python tells."""
    [contraction] = encode("'s")  # It stays one token after a letter or a number, but not after a mark.
    unassigned = (chr(code) for code in range(0x40000) if unicodedata.category(chr(code)) == "Cn")
    return {ord(c): "\ufffd" for c in unassigned if encode(f"{c}'s")[-1] == contraction}


def tokenizer(ours: Ours) -> Iterator[Result]:
    theirs = AutoTokenizer.from_pretrained(REPOSITORY).backend_tokenizer
    generator = random.Random(0)
    newer = newer_characters(lambda text: theirs.encode(text).ids)
    texts = [text.translate(newer) for text in texts_to_encode(generator)]
    (ours.folder / "texts").write_bytes(b"".join(text.encode() + SEPARATOR for text in texts))
    lines = ours.job("encode").splitlines()
    wrong = sum(
        list(map(int, line.split())) != theirs.encode(text).ids for text, line in zip(texts, lines, strict=True)
    )
    yield Result(f"Tokenizer: texts with other tokens, of {len(texts):,}", wrong, 0)

    # The first 256 tokens are single bytes, so many of these sequences are not UTF-8.
    sequences = [[generator.randrange(generator.choice((256, 256, 50257))) for _ in range(20)] for _ in range(20_000)]
    (ours.folder / "tokens").write_text("".join(" ".join(map(str, tokens)) + "\n" for tokens in sequences))
    decoded = ours.job("decode").split(SEPARATOR)[:-1]
    expected = theirs.decode_batch(sequences, skip_special_tokens=False)
    wrong = sum(text != reference.encode() for text, reference in zip(decoded, expected, strict=True))
    yield Result(f"Tokenizer: random token sequences decoded otherwise, of {len(sequences):,}", wrong, 0)


def greedy_differs(ours: Ours, model: GPT2LMHeadModel, prompt: str, *options: object) -> bool:
    """Whether the gpt2 example prints anything but the prompt and the 32 tokens that `model` finds likeliest."""
    coder = AutoTokenizer.from_pretrained(REPOSITORY)
    tokens = coder(prompt, return_tensors="pt")
    continued = model.generate(**tokens, max_new_tokens=32, do_sample=False, pad_token_id=coder.eos_token_id)[0]
    expected: str = coder.backend_tokenizer.decode(continued.tolist())
    return ours.example("gpt2", "--prompt", prompt, "--tokens", 32, "--temperature", 0, *options) != expected + "\n"


def prose_tokens() -> list[int]:
    return list(AutoTokenizer.from_pretrained(REPOSITORY).encode(PROSE.read_text()))


def gpt2(ours: Ours) -> Iterator[Result]:
    model = GPT2LMHeadModel.from_pretrained(REPOSITORY).eval()
    tokens = torch.tensor([prose_tokens()[:100]])
    logits = model(tokens).logits
    outputs = ours.tensors("gpt2", tokens=tokens.int())
    yield Result("GPT-2: logits of 100 tokens in one pass", largest_difference(outputs["whole"], logits), 1e-3)
    cached = outputs["cached"]
    yield Result("GPT-2: logits through the cache", largest_difference(cached, logits[0, -len(cached) :]), 1e-3)

    prompts = ["The meaning of life is", "日本の首都は", "def fibonacci(n):\n", (PROSE.read_text() * 3)[:4000]]
    wrong = sum(greedy_differs(ours, model, prompt) for prompt in prompts)
    yield Result(f"GPT-2: prompts whose 32 greedy tokens differ, of {len(prompts)}", wrong, 0)


def batch_of(tokens: list[int], step: int) -> torch.Tensor:
    """The passages of examples/support/trainer.hpp."""
    starts = [(row * 0x9E3779B9 % 2**32) * (len(tokens) - 64) >> 32 for row in range(4 * step, 4 * step + 4)]
    return torch.tensor([tokens[start : start + 65] for start in starts])


def our_losses(ours: Ours, output: str, *options: object) -> torch.Tensor:
    log = ours.example("finetune", "--text", PROSE, "--output", ours.folder / output, *options)
    return torch.tensor([float(loss) for loss in re.findall(r"loss (\S+)", log)])


def finetune(ours: Ours) -> Iterator[Result]:
    model = GPT2LMHeadModel.from_pretrained(REPOSITORY).eval()  # Without dropout.
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    tokens = prose_tokens()
    theirs = torch.zeros(10)
    for step in range(10):
        batch = batch_of(tokens, step)
        loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.transpose(1, 2), batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        theirs[step] = loss.item()

    losses = our_losses(ours, "whole", "--steps", 10)
    what = f"Fine-tuning: ten losses, from {losses[0]:.3f} to {losses[-1]:.3f}"
    yield Result(what, largest_difference(losses, theirs), 5e-3)

    halves = [our_losses(ours, "halves", "--steps", 5), our_losses(ours, "halves", "--steps", 10, "--resume")]
    yield Result("Fine-tuning: the same, resumed after five", largest_difference(torch.cat(halves), losses), 0)

    written = ours.folder / "halves"
    wrong = greedy_differs(ours, GPT2LMHeadModel.from_pretrained(written).eval(), "The keeper", "--weights", written)
    yield Result("Fine-tuning: its folder gives other greedy tokens in `gpt2` and in transformers", wrong, 0)
