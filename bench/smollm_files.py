"""Write SmolLM2 as GGUF files for llm.py: in F16, and as llama.cpp quantises that. Prints the path of each."""

import argparse
import ctypes
import json
from pathlib import Path

import gguf
import huggingface_hub
import llama_cpp
import safetensors.torch


def write_f16(folder: Path, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    for add, key in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
    ):
        add(config[key])

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    spellings = {token: spelling for spelling, token in tokenizer["model"]["vocab"].items()}
    kinds = {added["id"]: gguf.TokenType.CONTROL for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([spellings[token] for token in range(len(spellings))])
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in range(len(spellings))])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    pairs = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, stored in safetensors.torch.load_file(folder / "model.safetensors").items():
        # llama.cpp wants the two channels that turn together side by side.
        is_rotated = name.endswith(("q_proj.weight", "k_proj.weight"))
        tensor = stored.unflatten(0, (-1, 2, pairs)).transpose(1, 2).flatten(0, 2) if is_rotated else stored
        values = (tensor.half() if tensor.ndim > 1 else tensor.float()).numpy()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(source: Path, path: Path, name: str) -> None:
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{name}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)) != 0:
        raise RuntimeError(f"llama.cpp could not write {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size")
    parser.add_argument("folder", type=Path)
    parser.add_argument("formats", nargs="*")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    paths = {name: options.folder / f"SmolLM2-{options.size}-{name}.gguf" for name in ("F16", *options.formats)}
    for name, path in paths.items():
        if not path.exists():
            unfinished = path.with_suffix(".part")
            if name == "F16":
                repository = f"HuggingFaceTB/SmolLM2-{options.size}-Instruct"
                folder = huggingface_hub.snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"])
                write_f16(Path(folder), unfinished)
            else:
                quantise(paths["F16"], unfinished, name)
            unfinished.rename(path)
        print(path)


if __name__ == "__main__":
    main()
