"""Export reference models to ONNX: NAME.dynamo.onnx and NAME.legacy.onnx (opset 17).

Vision models map float32 `pixel_values` [batch, 3, 224, 224] to `logits`.
Decoders take one step, with a cache; the Llama is small, and has random weights.
Needs the `peers` extra.
Usage: python -m benchmarks.export_models FOLDER [NAME ...]
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from huggingface_hub import hf_hub_download
from transformers import AutoModelForImageClassification as Classifier

VISION = {  # name: (Hugging Face repository or None for random weights, config class)
    "resnet50": ("microsoft/resnet-50", tf.ResNetConfig),
    "swin_t": ("microsoft/swin-tiny-patch4-window7-224", tf.SwinConfig),
    "mobilenet_v2": ("google/mobilenet_v2_1.0_224", tf.MobileNetV2Config),
    "convnext_t": (None, tf.ConvNextConfig),
    "resnet50_dynbatch": ("microsoft/resnet-50", tf.ResNetConfig),
}
DECODERS = ["distilgpt2", "llama"]
NAMES = [*VISION, "minilm", *DECODERS]
EAGER = {"attn_implementation": "eager"}  # dynamo cannot export Swin with the default, SDPA


class Logits(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Any) -> Any:
        return self.model(pixel_values).logits


class Step(Logits):
    """Gives the logits, and then each layer's keys and values."""

    def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:  # type: ignore[override]
        cache = tf.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(held for layer in cache.layers for held in (layer.keys, layer.values))


@torch.no_grad()
def export_decoder(name: str, out: Path) -> None:
    torch.manual_seed(0)
    if name == "llama":
        widths = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 4096}
        heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
        model = tf.LlamaForCausalLM(tf.LlamaConfig(num_hidden_layers=2, **widths, **heads))
    else:
        model = tf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    config = model.config
    cached = torch.randn(1, getattr(config, "num_key_value_heads", config.num_attention_heads), 5, 64)
    inputs = {
        "input_ids": (torch.tensor([[1, 2]]), {1: "new"}),
        "attention_mask": (torch.ones(1, 7, dtype=torch.int64), {1: "total"}),
        "position_ids": (torch.tensor([[5, 6]]), {1: "new"}),
        **{f"past_{i}": (cached.clone(), {2: "past"}) for i in range(2 * config.num_hidden_layers)},
    }
    torch.onnx.export(
        Step(model).eval(),
        tuple(example for example, _ in inputs.values()),
        out / f"{name}.onnx",
        dynamo=False,
        opset_version=17,
        input_names=list(inputs),
        dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
    )


@torch.no_grad()
def random_model(config: Any) -> Any:
    """Seeded weights under which every layer matters (the default init hides most of them)."""
    torch.manual_seed(0)
    model = Classifier.from_config(config, **EAGER)
    for name, p in model.named_parameters():
        if p.ndim > 1:
            p.normal_(0, p[0].numel() ** -0.5)
        elif name.endswith("bias"):
            p.normal_(0, 0.1)
        else:  # normalisation weights and layer scales
            p.uniform_(0.5, 1.0)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0  # take the statistics of the batch below
    model.train()(torch.randn(4, 3, 224, 224))
    return model


def load(repo: str | None, config_class: Any) -> tuple[Any, str]:
    if repo:
        try:
            return Classifier.from_pretrained(repo, **EAGER), "pretrained"
        except OSError as error:
            print(f"{repo} is unavailable: {error}")
    return random_model(config_class(num_labels=1000)), "RANDOM"


def export(name: str, out: Path, batch: int) -> None:
    model, weights = load(*VISION[name])
    model = Logits(model).eval()
    dynamic = name.endswith("_dynbatch")
    x = torch.randn(2 if dynamic else batch, 3, 224, 224)  # torch.export specialises a size of 1
    names = {"input_names": ["pixel_values"], "output_names": ["logits"]}
    axes = {"pixel_values": {0: "batch"}, "logits": {0: "batch"}}
    # dynamo first: the legacy tracer leaves tensors in Swin's attributes, which breaks torch.export.
    torch.onnx.export(
        model,
        (x,),
        out / f"{name}.dynamo.onnx",
        dynamo=True,
        verbose=False,
        dynamic_shapes=({0: "batch"},) if dynamic else None,
        **names,
    )
    torch.onnx.export(
        model,
        (x,),
        out / f"{name}.legacy.onnx",
        dynamo=False,
        opset_version=17,
        dynamic_axes=axes if dynamic else None,
        **names,
    )
    print(f"{name}: {weights} weights, logit std {model(x).std().item():.3g}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="output directory")
    parser.add_argument("models", nargs="*", help=f"default: all of {', '.join(NAMES)}")
    parser.add_argument("--batch", type=int, default=1, help="of the models with fixed shapes")
    args = parser.parse_args()
    if unknown := set(args.models) - set(NAMES):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.models or NAMES:
        if name == "minilm":
            source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
            shutil.copyfile(source, args.out / "minilm.onnx")
        elif name in DECODERS:
            export_decoder(name, args.out)
        else:
            export(name, args.out, args.batch)


if __name__ == "__main__":
    main()
