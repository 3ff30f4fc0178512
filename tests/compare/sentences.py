"""The WordPiece tokenizer, BERT and the example embed, against Hugging Face's transformers."""

import random
from collections.abc import Iterator

import torch
from common import Ours, Result, largest_difference
from language import FRAGMENTS, PROSE, SEPARATOR
from transformers import AutoTokenizer, BertModel

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"

BERT_FRAGMENTS = [*FRAGMENTS, "[MASK]", "[SEP]", "[CLS]", "[UNK]", "[PAD]", "[mask]", "[", "]", "##", "ΟΔΟΣ", "ﬁ", "ǅ"]


def texts_to_encode(generator: random.Random) -> list[str]:
    """Every character in a word and alone, random mixtures of awkward fragments, and words around the longest."""
    characters = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    texts = ["".join(f"a{c}b {c} " for c in characters[at : at + 64]) for at in range(0, len(characters), 64)]
    texts += ["".join(generator.choices(BERT_FRAGMENTS, k=generator.randrange(30))) for _ in range(50_000)]
    texts += [fragment * count for fragment in ("a", "é", "ж", "한", "日", "[") for count in (33, 34, 100, 101, 20_000)]
    return [*texts, PROSE.read_text()]


def word_pieces(ours: Ours) -> Iterator[Result]:
    texts = texts_to_encode(random.Random(0))
    (ours.folder / "texts").write_bytes(b"".join(text.encode() + SEPARATOR for text in texts))
    lines = ours.job("word_pieces").splitlines()
    theirs = AutoTokenizer.from_pretrained(REPOSITORY)(texts, verbose=False).input_ids
    wrong = sum(list(map(int, line.split())) != tokens for line, tokens in zip(lines, theirs, strict=True))
    yield Result(f"WordPiece: texts with other tokens, of {len(texts):,}", wrong, 0)


@torch.no_grad()
def minilm(ours: Ours) -> Iterator[Result]:
    coder, model = AutoTokenizer.from_pretrained(REPOSITORY), BertModel.from_pretrained(REPOSITORY).eval()
    words = PROSE.read_text().split()

    firsts, seconds = ([" ".join(words[start : start + count]) for count in (3, 12, 40)] for start in (0, 50))
    pairs = coder(firsts, seconds, padding="max_length", truncation=True, max_length=48, return_tensors="pt")
    expected, outputs = model(**pairs), ours.tensors("minilm", **pairs)
    kept = pairs.attention_mask.bool()  # Nothing reads a filler's state, which is sensitive to rounding in both.
    differences = (outputs["states"][kept], expected[0][kept]), (outputs["pooled"], expected.pooler_output)
    yield Result("MiniLM: states and pooler of three pairs", max(largest_difference(*two) for two in differences), 1e-4)

    # More than one batch, in no order of length, with an empty line and some that are cut.
    generator = random.Random(0)
    lines = [" ".join(generator.choices(words, k=int(1.16**power))) for power in generator.sample(range(42), 42)]
    lines += ["", "Naïve Straße, 日本語 and 한국어 🙂"]
    batch = coder(lines, padding=True, truncation=True, max_length=256, return_tensors="pt")
    embeddings = torch.nn.functional.normalize((model(**batch)[0] * batch.attention_mask[..., None]).sum(1))
    path = ours.folder / "lines"
    path.write_text("\n".join(lines))
    printed = torch.tensor(
        [list(map(float, row.split())) for row in ours.example("embed", "--text", path).splitlines()]
    )
    yield Result(
        f"MiniLM: embeddings of {len(lines)} lines from `embed`", largest_difference(printed, embeddings), 1e-4
    )

    nearest = ours.example("embed", "--text", path, "--query", lines[0], "--top", 10).splitlines()
    ranked = [index for index in (embeddings @ embeddings[0]).argsort(descending=True).tolist() if lines[index]]
    wrong = sum(
        row.split("\t")[1:] != [str(index + 1), lines[index]] for row, index in zip(nearest, ranked[:10], strict=True)
    )
    yield Result("MiniLM: nearest lines from `embed` that differ, of 10", wrong, 0)
