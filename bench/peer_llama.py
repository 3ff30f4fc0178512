"""llama.cpp's side of llm.py: its rates, and how far each side's predictions are from the unquantised model's."""

import argparse
import ctypes
import json
import subprocess
import tempfile
import time
from pathlib import Path

import llama_cpp
import numpy as np

CONTEXT, PROMPT, NEW_TOKENS = 8192, 512, 128
PASSAGES = 8  # of PROMPT tokens each, for the divergence


def load(path: Path, threads: int, *, flash_attention: bool = True, repacking: bool = True) -> llama_cpp.Llama:
    usual_parameters = llama_cpp.llama_cpp.llama_model_default_params

    def parameters() -> object:
        chosen = usual_parameters()
        chosen.use_extra_bufts = repacking
        return chosen

    llama_cpp.llama_cpp.llama_model_default_params = parameters  # The class has no argument for it.
    try:
        return llama_cpp.Llama(
            str(path),
            n_ctx=CONTEXT,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=flash_attention,
            verbose=False,
        )
    finally:
        llama_cpp.llama_cpp.llama_model_default_params = usual_parameters


def rate(model: llama_cpp.Llama, tokens: list[int], at_once: int) -> float:
    """Tokens a second from an empty cache, through the C interface, as llama-bench measures it."""
    pieces = [(llama_cpp.llama_token * at_once)(*tokens[i : i + at_once]) for i in range(0, len(tokens), at_once)]
    llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(model.ctx), False)
    start = time.perf_counter()
    for piece in pieces:
        if llama_cpp.llama_decode(model.ctx, llama_cpp.llama_batch_get_one(piece, at_once)) != 0:
            raise RuntimeError("llama_decode failed")
        llama_cpp.llama_synchronize(model.ctx)
    return len(tokens) / (time.perf_counter() - start)


def rates(model: llama_cpp.Llama) -> dict[str, float]:
    tokens = np.random.default_rng(0).integers(model.n_vocab(), size=PROMPT).tolist()
    rate(model, tokens[: PROMPT // 8], PROMPT // 8)
    rate(model, tokens[:1], 1)
    return {"prompt": rate(model, tokens, PROMPT), "decoding": rate(model, tokens[:NEW_TOKENS], 1)}


def logits_of(model: llama_cpp.Llama, tokens: list[int]) -> np.ndarray:
    given = (llama_cpp.llama_token * len(tokens))(*tokens)
    wanted = (ctypes.c_int8 * len(tokens))(*[1] * len(tokens))
    batch = llama_cpp.llama_batch_get_one(given, len(tokens))
    batch.logits = wanted
    llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(model.ctx), False)
    if llama_cpp.llama_decode(model.ctx, batch) != 0:
        raise RuntimeError("llama_decode failed")
    return np.ctypeslib.as_array(llama_cpp.llama_get_logits(model.ctx), (len(tokens), model.n_vocab())).copy()


def our_logits(program: Path, path: Path, tokens: list[int]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "tokens.npy"), Path(folder, "logits.npy")
        np.save(given, np.array(tokens, np.int32))
        subprocess.run([program, "logits", path, given, found], check=True)
        return np.load(found)[0]


def mean_divergence(exact: np.ndarray, other: np.ndarray) -> float:
    def log_softmax(logits: np.ndarray) -> np.ndarray:
        shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    truth = log_softmax(exact)
    return float((np.exp(truth) * (truth - log_softmax(other))).sum(-1).mean())


def divergences(model: llama_cpp.Llama, options: argparse.Namespace) -> dict[str, float]:
    exact = load(options.unquantised, options.threads, flash_attention=False)
    tokens = exact.tokenize(options.text.read_bytes())
    passages = [tokens[start : start + PROMPT] for start in range(0, len(tokens), PROMPT)][:PASSAGES]
    ours, theirs = [], []
    for passage in passages:
        truth = logits_of(exact, passage)
        ours.append(mean_divergence(truth, our_logits(options.program, options.model, passage)))
        theirs.append(mean_divergence(truth, logits_of(model, passage)))
    lengths = [len(passage) for passage in passages]
    return {"ours": float(np.average(ours, weights=lengths)), "theirs": float(np.average(theirs, weights=lengths))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--no-flash-attention", action="store_true")
    parser.add_argument("--no-repacking", action="store_true")
    parser.add_argument("--unquantised", type=Path, help="give divergences from this file's model, and no rates")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--program", type=Path)
    options = parser.parse_args()
    model = load(
        options.model,
        options.threads,
        flash_attention=not options.no_flash_attention,
        repacking=not options.no_repacking,
    )
    print(json.dumps(divergences(model, options) if options.unquantised else rates(model)))


if __name__ == "__main__":
    main()
