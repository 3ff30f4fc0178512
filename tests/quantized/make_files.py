"""Write files/: tensors in each GGUF format with what PyPI's gguf makes of them, and two tiny models, each as a Hugging
Face folder and as GGUF, with what transformers computes.

Needs gguf, torch and transformers. The tests read the files, and need no Python.
"""

import zlib
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.torch import save_file
from transformers import LlamaConfig, LlamaForCausalLM, Qwen2Config, Qwen2ForCausalLM
from transformers.convert_slow_tokenizer import bytes_to_unicode

FILES = Path(__file__).with_name("files")
Format = gguf.GGMLQuantizationType
SIZES = {
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "hidden_size": 32,
    "intermediate_size": 64,
    "vocab_size": 260,
    "max_position_embeddings": 96,
}
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_formats():
    """Random bytes reach every bit of a block. The key "crc.NAME" has the CRC-32 of the floats of the tensor NAME."""
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(FILES / "formats.gguf", "none")
    for name in ("F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"):
        block, size = gguf.GGML_QUANT_SIZES[Format[name]]
        while True:
            stored = random.integers(256, size=(2, (512 if block > 1 else 24) // block * size), dtype=np.uint8)
            with np.errstate(invalid="ignore"):
                floats = gguf.dequantize(stored, Format[name]).astype(np.float32)
            if np.isfinite(floats).all():
                break
        writer.add_tensor(name, stored, raw_dtype=Format[name])
        writer.add_uint32(f"crc.{name}", zlib.crc32(floats.tobytes()))

    weights = random.normal(size=(3, 64)).astype(np.float32)
    weights[1, :32] = 0
    writer.add_tensor("weights", weights)
    for name in ("Q8_0", "Q4_0"):
        writer.add_tensor(f"weights.{name}", gguf.quantize(weights, Format[name]), raw_dtype=Format[name])

    writer.add_uint8("uint8", 200)
    writer.add_int8("int8", -100)
    writer.add_uint16("uint16", 60000)
    writer.add_int16("int16", -30000)
    writer.add_int32("int32", -(2**31))
    writer.add_uint64("uint64", 2**64 - 1)
    writer.add_int64("int64", -(2**63))
    writer.add_float32("float32", 0.1)
    writer.add_float64("float64", 0.1)
    writer.add_bool("bool", val=True)
    writer.add_string("string", "Grüße\n")
    writer.add_array("strings", ["a", "", "ccc"])
    writer.add_array("nested", [[1, 2], [-3]])
    finish(writer)


def randomize(model):
    """Each matrix is exact both in bfloat16 and in Q8_0, so that one set of logits serves all files."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data = (parameter + 0.5 * torch.randn_like(parameter)).bfloat16().float()
        else:
            codes = torch.randint(-127, 128, parameter.shape)
            codes[:, ::32] = torch.where(codes[:, ::32] < 0, -127, 127)
            parameter.data = codes / 256


def add_tokenizer(writer):
    controls = ["<|im_start|>", "<|im_end|>"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([*bytes_to_unicode().values(), "he", "ll", *controls])
    writer.add_token_types([gguf.TokenType.NORMAL] * 258 + [gguf.TokenType.CONTROL] * 2)
    writer.add_token_merges(["h e", "l l"])
    writer.add_eos_token_id(259)
    writer.add_chat_template(CHAT_TEMPLATE)


def write_gguf(family, model):
    config = model.config
    writer = gguf.GGUFWriter(FILES / f"{family}.gguf", family)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if family == "llama":
        add_tokenizer(writer)
        unscaled = config.rope_parameters["rope_theta"] ** -(torch.arange(4) / 4)
        writer.add_tensor("rope_freqs.weight", (unscaled / model.model.rotary_emb.inv_freq).numpy())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        if family == "llama" and ("q_proj" in name or "k_proj" in name):
            values = values.reshape(-1, 2, 4, 32).swapaxes(1, 2).reshape(values.shape)
        stored = Format.F32 if values.ndim == 1 else Format.F16 if "layers.1.self_attn" in name else Format.Q8_0
        own_name = names.get_name(name, try_suffixes=[".weight", ".bias"])
        writer.add_tensor(own_name, gguf.quantize(values, stored), raw_dtype=stored)
    finish(writer)


def write_model(family, model):
    randomize(model)
    tokens = torch.randint(260, (2, 21))
    result = model(tokens, labels=tokens)
    result.loss.backward()
    folder = FILES / family
    model.config.save_pretrained(folder)
    save_file(
        {name: value.detach().bfloat16() for name, value in model.named_parameters()}, folder / "model.safetensors"
    )
    expected = {
        "tokens": tokens.int(),
        "logits": result.logits[..., ::10].contiguous(),
        "key_gradient": model.model.layers[0].self_attn.k_proj.weight.grad,
        "norm_gradient": model.model.layers[0].input_layernorm.weight.grad,
    }
    save_file({name: value.detach() for name, value in expected.items()}, folder / "expected.safetensors")
    write_gguf(family, model)


def main():
    torch.manual_seed(0)
    write_formats()
    # With these numbers, one pair is left as it is, one is blended, and two are slowed.
    scaling = {
        "rope_type": "llama3",
        "rope_theta": 100.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    }
    llama = LlamaConfig(**SIZES, rope_parameters=scaling, rms_norm_eps=0.01, tie_word_embeddings=True)
    write_model("llama", LlamaForCausalLM(llama))
    qwen2 = Qwen2Config(**SIZES, rope_parameters={"rope_type": "default", "rope_theta": 500.0})
    write_model("qwen2", Qwen2ForCausalLM(qwen2))


if __name__ == "__main__":
    main()
