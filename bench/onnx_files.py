"""Write a well-known model as FOLDER/MODEL.onnx, with inputs in MODEL.safetensors.

The image models come from one of PyTorch's two exporters, with random weights. The others are fetched as published.
"""

import argparse
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors.numpy
import torch
import torchvision
import transformers
from torch import nn

Inputs = dict[str, np.ndarray]


def vit_base() -> nn.Module:
    return transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))


IMAGE_MODELS = {
    "resnet50": torchvision.models.resnet50,
    "vit_base": vit_base,
    "mobilenet_v2": torchvision.models.mobilenet_v2,
    "mobilenet_v3": torchvision.models.mobilenet_v3_large,
}


def sentence() -> Inputs:
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


def phonemes() -> Inputs:
    sounds = np.random.default_rng(0).integers(14, 60, (1, 40))
    without_noise = np.array([0, 1, 0], np.float32)
    return {"input": sounds, "input_lengths": np.array([sounds.shape[1]]), "scales": without_noise}


PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", sentence),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", sentence),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", phonemes),
}


def export(name: str, path: Path, *, dynamo: bool) -> Inputs:
    torch.manual_seed(0)
    model = IMAGE_MODELS[name]()
    # With fresh statistics the activations would vanish, and any result would be close to any other.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        for parameter in model.parameters():  # Else the exporters would merge equal ones.
            parameter += 0.01 * torch.randn_like(parameter)
        model.train()(torch.randn(4, 3, 224, 224))
    image = torch.randn(1, 3, 224, 224)
    torch.onnx.export(model.eval(), (image,), path, input_names=["image"], dynamo=dynamo, verbose=False)
    return {"image": image.numpy()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=[*IMAGE_MODELS, *PUBLISHED])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--exporter", choices=("dynamo", "torchscript"), default="dynamo")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    path = options.folder / f"{options.model}.onnx"
    if options.model in PUBLISHED:
        repository, file, make_inputs = PUBLISHED[options.model]
        shutil.copyfile(huggingface_hub.hf_hub_download(repository, file), path)
        inputs = make_inputs()
    else:
        inputs = export(options.model, path, dynamo=options.exporter == "dynamo")
    safetensors.numpy.save_file(inputs, path.with_suffix(".safetensors"))


if __name__ == "__main__":
    main()
