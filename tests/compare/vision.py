"""ResNet, EfficientNet and the preprocessing of images, against timm and torchvision."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import timm
import torch
import torchvision
from common import Ours, Result, largest_difference
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import save_file

EXIF_ORIENTATION = 0x112


def picture(width: int, height: int) -> Image.Image:
    """Sharp edges, gradients and noise, which show a resize's faults best."""
    fractal = Image.effect_mandelbrot((width, height), (-2, -1.2, 0.8, 1.2), 40)
    noise = torchvision.transforms.functional.to_pil_image(torch.rand(1, height, width))
    return Image.merge("RGB", (fractal, Image.linear_gradient("L").resize((width, height)), noise))


def write_pictures(folder: Path) -> list[Path]:
    folder.mkdir()
    for width, height in (640, 480), (333, 500), (235, 235), (224, 224), (31, 17), (1, 1), (2000, 90), (3001, 1999):
        picture(width, height).save(folder / f"{width}x{height}.png")
    for mode in "L", "P", "RGBA":
        picture(300, 302).convert(mode).save(folder / f"{mode}.png")
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[EXIF_ORIENTATION] = orientation
        picture(400, 300).save(folder / f"turned{orientation}.jpg", exif=exif, quality=90)
    return sorted(folder.iterdir())


def resnet50(ours: Ours) -> Iterator[Result]:
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    paths = write_pictures(ours.folder / "images")
    inputs = {path: transform(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))[None] for path in paths}
    outputs = ours.tensors("resnet50")

    def input_difference(suffix: str) -> float:
        chosen = [path for path in paths if path.suffix == suffix]
        return max(largest_difference(outputs[f"input.{path.name}"], inputs[path]) for path in chosen)

    yield Result("Preprocessing: inputs from PNG files", input_difference(".png"), 1e-6)
    # JPEG decoders may round differently. A level of 255 is 0.0175 once normalised.
    yield Result("Preprocessing: inputs from JPEG files, in all eight orientations", input_difference(".jpg"), 0.1)

    logits = {path: model(inputs[path]).detach() for path in paths if path.suffix == ".png"}
    worst = max(largest_difference(outputs[f"logits.{path.name}"], theirs) for path, theirs in logits.items())
    yield Result(f"ResNet-50: logits of {len(logits)} images", worst, 1e-3)

    names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())["id2label"]
    expected = [names[str(index)] for theirs in logits.values() for index in theirs[0].topk(5).indices.tolist()]
    printed = re.findall(r"%  (.*)", ours.example("classify", *logits))
    wrong = sum(name != reference for name, reference in zip(printed, expected, strict=True))
    yield Result(f"ResNet-50: names from `classify` that differ, of {len(expected)}", wrong, 0)


def randomised(name: str, images: torch.Tensor) -> torch.nn.Module:
    """No bias is zero, and the running statistics fit the images, or evaluation would shrink everything to nothing."""
    model = timm.create_model(name)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.1 * torch.randn_like(parameter)
        for norm in norms:
            norm.momentum = 1
        model(images + 0.1 * torch.randn_like(images))
    for norm in norms:
        norm.momentum = 0.1
    return model


def efficientnet(ours: Ours) -> Iterator[Result]:
    for name in "tf_efficientnet_b0", "tf_efficientnet_b2":
        images, labels = torch.randn(4, 3, 96, 75), torch.randint(1000, (4,))
        model = randomised(name, images)
        save_file(model.state_dict(), ours.folder / "weights")
        outputs = ours.tensors(name, images=images, labels=labels)

        evaluation = largest_difference(outputs["evaluation"], model.eval()(images))
        logits = model.train()(images.requires_grad_())
        torch.nn.functional.cross_entropy(logits, labels).backward()
        title = f"EfficientNet-{name[-2:].upper()}"
        yield Result(
            f"{title}: logits, both modes", max(evaluation, largest_difference(outputs["training"], logits)), 1e-3
        )
        statistics = max(largest_difference(outputs[key], buffer) for key, buffer in model.named_buffers())
        yield Result(f"{title}: running statistics", statistics, 1e-3)

        # A shift that the next normalisation removes has a gradient of pure rounding, hence the floor.
        gradients = {key: tensor.grad for key, tensor in [("images", images), *model.named_parameters()]}
        worst = max(
            largest_difference(outputs[f"gradient.{key}"], theirs) / max(float(theirs.abs().max()), 1e-2)
            for key, theirs in gradients.items()
        )
        yield Result(f"{title}: {len(gradients)} gradients, each relative to its largest element", worst, 1e-3)


def shapes(ours: Ours) -> Iterator[Result]:
    states: dict[str, set[tuple[str, tuple[int, ...]]]] = defaultdict(set)
    for line in ours.job("shapes").decode().splitlines():
        model, key, *extents = line.split()
        states[model].add((key, tuple(map(int, extents))))
    wrong = 0
    for model, state in states.items():
        with torch.device("meta"):
            theirs = torchvision.models.get_model(model) if model.startswith("resnet") else timm.create_model(model)
        wrong += len(state ^ {(key, tuple(tensor.shape)) for key, tensor in theirs.state_dict().items()})
    total = sum(map(len, states.values()))
    yield Result(f"Names and shapes that differ, of {total:,} in {len(states)} ResNets and EfficientNets", wrong, 0)
