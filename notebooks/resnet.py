"""ResNet-50 in numba_kernels layers, with the pretrained weights of `microsoft/resnet-50`.

The packages that fetch weights and resize photos are imported where they are used, so the rest needs only
what numba_kernels does.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import numba_kernels as nk

REPOSITORY = "microsoft/resnet-50"
DEPTHS = (3, 4, 6, 3)
SHORT_SIDE, CROP = 256, 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)

Tensors = Mapping[str, np.ndarray]


def fetch(filename: str) -> Path:
    """A file of the model's repository. The network is asked only if the file is not cached."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(REPOSITORY, filename)
    return Path(cached if isinstance(cached, str) else hf_hub_download(REPOSITORY, filename))


def load_tensors() -> Tensors:
    from safetensors.numpy import load_file

    return load_file(fetch("model.safetensors"))


def load_class_names() -> list[str]:
    names = json.loads(fetch("config.json").read_text(encoding="utf-8"))["id2label"]
    return [names[str(index)] for index in range(len(names))]


def fold_batch_norm(
    weight: np.ndarray,
    gain: np.ndarray,
    shift: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    eps: float = 1e-5,
) -> tuple[np.ndarray, np.ndarray]:
    """The weight and bias of one convolution that equals a convolution without bias, then BatchNorm."""
    # In float64, so that each folded value is rounded once.
    scale = gain / np.sqrt(variance.astype(np.float64) + eps)
    folded, bias = weight * scale[:, None, None, None], shift - mean * scale
    return folded.astype(weight.dtype), bias.astype(weight.dtype)


@dataclass(frozen=True)
class Bottleneck:
    reduce: nk.Conv2d
    spatial: nk.Conv2d
    expand: nk.Conv2d
    shortcut: nk.Conv2d | None

    def __call__(self, x: Any) -> Any:
        residual = x if self.shortcut is None else self.shortcut(x)
        return self.expand(self.spatial(self.reduce(x)), residual=residual)


@dataclass(frozen=True)
class ResNet:
    stem: nk.Conv2d
    blocks: tuple[Bottleneck, ...]
    classifier: nk.Linear

    def __call__(self, images: Any) -> Any:
        """Logits (N, 1000) for normalised images (N, 3, H, W)."""
        x = self.stem(nk.to_blocked(images))
        x = nk.max_pool2d(x, 3, stride=2, padding=1)
        for block in self.blocks:
            x = block(x)
        return self.classifier(nk.mean(x, axis=(2, 3)))


def _conv(tensors: Tensors, name: str, stride: int = 1, activation: str | None = "relu") -> nk.Conv2d:
    norm = [
        tensors[f"{name}.normalization.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
    ]
    weight, bias = fold_batch_norm(tensors[f"{name}.convolution.weight"], *norm)
    return nk.Conv2d(weight, bias, stride=stride, padding=weight.shape[-1] // 2, activation=activation)


def _bottleneck(tensors: Tensors, stage: int, index: int) -> Bottleneck:
    name = f"resnet.encoder.stages.{stage}.layers.{index}"
    # Pooling has already halved the map that the first stage gets.
    stride = 2 if stage > 0 and index == 0 else 1
    return Bottleneck(
        reduce=_conv(tensors, f"{name}.layer.0"),
        spatial=_conv(tensors, f"{name}.layer.1", stride),
        expand=_conv(tensors, f"{name}.layer.2"),
        shortcut=_conv(tensors, f"{name}.shortcut", stride, activation=None) if index == 0 else None,
    )


def build_resnet50(tensors: Tensors) -> ResNet:
    blocks = [_bottleneck(tensors, stage, i) for stage, depth in enumerate(DEPTHS) for i in range(depth)]
    return ResNet(
        stem=_conv(tensors, "resnet.embedder.embedder", stride=2),
        blocks=tuple(blocks),
        classifier=nk.Linear(tensors["classifier.1.weight"], tensors["classifier.1.bias"]),
    )


def crop(photo: np.ndarray) -> np.ndarray:
    """What the network sees of an (H, W, 3) uint8 photo: the middle, after a bicubic resize."""
    from PIL import Image

    height, width = (side * SHORT_SIDE // min(photo.shape[:2]) for side in photo.shape[:2])
    resized = np.asarray(Image.fromarray(photo).resize((width, height), Image.Resampling.BICUBIC))
    top, left = (height - CROP) // 2, (width - CROP) // 2
    return resized[top : top + CROP, left : left + CROP]


def preprocess(*photos: np.ndarray) -> np.ndarray:
    """A normalised (N, 3, 224, 224) float32 batch."""
    pixels = np.stack([crop(photo) for photo in photos]).astype(np.float32) / 255
    return np.ascontiguousarray(((pixels - MEAN) / DEVIATION).transpose(0, 3, 1, 2))
