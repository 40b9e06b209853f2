"""The table of cases. The comparison, the regression suite and the plan snapshot all read it."""

from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.problems import (
    Attention,
    Binary,
    Conv,
    Conv1d,
    Filter,
    LayerNorm,
    Matmul,
    MatmulGrad,
    Pool,
    Prelu,
    Problem,
    Reduce,
    SumToShape,
    Unary,
    Window,
)
from benchmarks.random_broadcasts import random_broadcasts


@dataclass(frozen=True)
class Case:
    problem: Problem
    count: int = 1  # times that its model runs it
    gate: str | None = None  # its id in the regression suite; saved baselines depend on it


@dataclass(frozen=True)
class Suite:
    cases: list[Case]
    rivals: tuple[str, ...] = ()
    subsets: dict[str, list[Case]] = field(default_factory=dict)  # each gets a summary of its own
    within: float | None = None  # also report the share of cases within this multiple of the rival's time
    turn_seconds: float = 0.015


def varied(cases: list[Case], gates: dict[Problem, str], **changes: Any) -> list[Case]:
    """The same cases with other options. `gates` names, by their old problem, those to guard."""
    return [Case(replace(case.problem, **changes), case.count, gates.get(case.problem)) for case in cases]


AT_END = ((0, 1), (0, 1))

RESNET50 = [
    Case(Conv((1, 3, 224, 224), (64, 3, 7, 7), stride=2, padding=3), gate="conv-first-layer"),
    Case(Conv((1, 64, 56, 56), (64, 64, 1, 1))),
    Case(Conv((1, 64, 56, 56), (64, 64, 3, 3), padding=1), count=3, gate="conv-3x3-56px"),
    Case(Conv((1, 64, 56, 56), (256, 64, 1, 1)), count=4, gate="conv-pointwise"),
    Case(Conv((1, 256, 56, 56), (64, 256, 1, 1)), count=2),
    Case(Conv((1, 256, 56, 56), (128, 256, 1, 1))),
    Case(Conv((1, 128, 56, 56), (128, 128, 3, 3), stride=2, padding=1), gate="conv-strided"),
    Case(Conv((1, 128, 28, 28), (512, 128, 1, 1)), count=4),
    Case(Conv((1, 256, 56, 56), (512, 256, 1, 1), stride=2)),
    Case(Conv((1, 512, 28, 28), (128, 512, 1, 1)), count=3),
    Case(Conv((1, 128, 28, 28), (128, 128, 3, 3), padding=1), count=3),
    Case(Conv((1, 512, 28, 28), (256, 512, 1, 1))),
    Case(Conv((1, 256, 28, 28), (256, 256, 3, 3), stride=2, padding=1)),
    Case(Conv((1, 256, 14, 14), (1024, 256, 1, 1)), count=6),
    Case(Conv((1, 512, 28, 28), (1024, 512, 1, 1), stride=2), gate="conv-pointwise-strided"),
    Case(Conv((1, 1024, 14, 14), (256, 1024, 1, 1)), count=5),
    Case(Conv((1, 256, 14, 14), (256, 256, 3, 3), padding=1), count=5, gate="conv-3x3-14px"),
    Case(Conv((1, 1024, 14, 14), (512, 1024, 1, 1))),
    Case(Conv((1, 512, 14, 14), (512, 512, 3, 3), stride=2, padding=1)),
    Case(Conv((1, 512, 7, 7), (2048, 512, 1, 1)), count=3),
    Case(Conv((1, 1024, 14, 14), (2048, 1024, 1, 1), stride=2)),
    Case(Conv((1, 2048, 7, 7), (512, 2048, 1, 1)), count=2, gate="conv-pointwise-deep"),
    Case(Conv((1, 512, 7, 7), (512, 512, 3, 3), padding=1), count=2, gate="conv-3x3-7px"),
]

RESNET50_3X3 = [
    case
    for case in RESNET50
    if isinstance(conv := case.problem, Conv) and conv.weight[2] == 3 and conv.stride == 1 and conv.x[2] >= 14
]

MOBILENET_V2 = [
    Case(Conv((1, 3, 224, 224), (32, 3, 3, 3), stride=2, padding=AT_END)),
    Case(Conv((1, 32, 112, 112), (32, 1, 3, 3), padding=1, groups=32)),
    Case(Conv((1, 32, 112, 112), (16, 32, 1, 1))),
    Case(Conv((1, 16, 112, 112), (96, 16, 1, 1))),
    Case(Conv((1, 96, 112, 112), (96, 1, 3, 3), stride=2, padding=AT_END, groups=96)),
    Case(Conv((1, 96, 56, 56), (24, 96, 1, 1))),
    Case(Conv((1, 24, 56, 56), (144, 24, 1, 1)), count=2),
    Case(Conv((1, 144, 56, 56), (144, 1, 3, 3), padding=1, groups=144), gate="conv-depthwise"),
    Case(Conv((1, 144, 56, 56), (24, 144, 1, 1))),
    Case(Conv((1, 144, 56, 56), (144, 1, 3, 3), stride=2, padding=AT_END, groups=144)),
    Case(Conv((1, 144, 28, 28), (32, 144, 1, 1))),
    Case(Conv((1, 32, 28, 28), (192, 32, 1, 1)), count=3),
    Case(Conv((1, 192, 28, 28), (192, 1, 3, 3), padding=1, groups=192), count=2),
    Case(Conv((1, 192, 28, 28), (32, 192, 1, 1)), count=2),
    Case(
        Conv((1, 192, 28, 28), (192, 1, 3, 3), stride=2, padding=AT_END, groups=192), gate="conv-depthwise-s2"
    ),
    Case(Conv((1, 192, 14, 14), (64, 192, 1, 1))),
    Case(Conv((1, 64, 14, 14), (384, 64, 1, 1)), count=4),
    Case(Conv((1, 384, 14, 14), (384, 1, 3, 3), padding=1, groups=384), count=4),
    Case(Conv((1, 384, 14, 14), (64, 384, 1, 1)), count=3),
    Case(Conv((1, 384, 14, 14), (96, 384, 1, 1))),
    Case(Conv((1, 96, 14, 14), (576, 96, 1, 1)), count=3),
    Case(Conv((1, 576, 14, 14), (576, 1, 3, 3), padding=1, groups=576), count=2),
    Case(Conv((1, 576, 14, 14), (96, 576, 1, 1)), count=2),
    Case(Conv((1, 576, 14, 14), (576, 1, 3, 3), stride=2, padding=AT_END, groups=576)),
    Case(Conv((1, 576, 7, 7), (160, 576, 1, 1))),
    Case(Conv((1, 160, 7, 7), (960, 160, 1, 1)), count=3),
    Case(Conv((1, 960, 7, 7), (960, 1, 3, 3), padding=1, groups=960), count=3),
    Case(Conv((1, 960, 7, 7), (160, 960, 1, 1)), count=2),
    Case(Conv((1, 960, 7, 7), (320, 960, 1, 1))),
    Case(Conv((1, 320, 7, 7), (1280, 320, 1, 1))),
]

OTHER_CONVS = [
    # VGG
    Case(Conv((1, 3, 224, 224), (64, 3, 3, 3), padding=1)),
    Case(Conv((1, 128, 112, 112), (128, 128, 3, 3), padding=1)),
    Case(Conv((1, 512, 28, 28), (512, 512, 3, 3), padding=1)),
    # U-Net
    Case(Conv((1, 64, 142, 142), (128, 64, 3, 3))),
    Case(Conv((1, 64, 256, 256), (2, 64, 1, 1))),
    # Inception
    Case(Conv((1, 128, 17, 17), (192, 128, 1, 7), padding=((0, 0), (3, 3)))),
    Case(Conv((1, 128, 17, 17), (192, 128, 7, 1), padding=((3, 3), (0, 0)))),
    Case(Conv((1, 48, 35, 35), (64, 48, 5, 5), padding=2), gate="conv-5x5"),
    # ResNeXt
    Case(Conv((1, 128, 56, 56), (128, 4, 3, 3), padding=1, groups=32), gate="conv-narrow-groups"),
    Case(Conv((1, 512, 14, 14), (512, 16, 3, 3), padding=1, groups=32), gate="conv-groups"),
    # DeepLab, ConvNeXt, and a depthwise layer with a multiplier
    Case(Conv((1, 256, 33, 33), (256, 256, 3, 3), padding=6, dilation=6), gate="conv-dilated"),
    Case(Conv((1, 96, 56, 56), (96, 1, 7, 7), padding=3, groups=96), gate="conv-depthwise-7x7"),
    Case(Conv((1, 32, 56, 56), (64, 1, 3, 3), padding=1, groups=32), gate="conv-depthwise-multiplier"),
    # Odd channels, and few filters
    Case(Conv((1, 37, 45, 45), (53, 37, 3, 3), padding=1), gate="conv-odd-channels"),
    Case(Conv((1, 100, 30, 30), (75, 100, 1, 1))),
    Case(Conv((1, 64, 128, 128), (3, 64, 3, 3), padding=1), gate="conv-few-filters"),
    # Big batches of small maps
    Case(Conv((128, 64, 8, 8), (64, 64, 3, 3), padding=1), gate="conv-small-maps"),
    Case(Conv((256, 128, 4, 4), (128, 128, 3, 3), padding=1)),
    Case(Conv((256, 1, 28, 28), (16, 1, 5, 5))),
    # Large single images
    Case(Conv((1, 3, 720, 1280), (16, 3, 3, 3), stride=2, padding=1)),
    Case(Conv((1, 32, 360, 640), (32, 32, 3, 3), padding=1)),
]

IMAGE_FILTER = [
    Case(Conv((1, 1, 1080, 1920), (1, 1, 5, 5), padding=2, layout="NCHW", one_off=True), gate="conv-image"),
]

_LAYER = Conv((1, 128, 28, 28), (128, 128, 3, 3), padding=1)

CONV_FORMS = [
    Case(replace(_LAYER, algorithm="direct"), gate="conv-direct"),
    Case(replace(_LAYER, algorithm="winograd"), gate="conv-winograd"),
    Case(replace(_LAYER, layout="NCHW"), gate="conv-nchw"),
    Case(replace(_LAYER, layout="NHWC"), gate="conv-nhwc"),
    Case(replace(_LAYER, bias=True, residual=(1, 128, 28, 28), activation="relu"), gate="conv-residual"),
    Case(replace(_LAYER, residual=(28, 1), activation="silu"), gate="conv-broadcast-residual"),
    Case(replace(_LAYER, dtype="float64"), gate="conv-float64"),
    Case(replace(_LAYER, dtype="bfloat16"), gate="conv-bfloat16"),
    Case(Conv((1, 256, 28, 28), (128, 256, 1, 1), layout="NCHW"), gate="conv-pointwise-nchw"),
    Case(Conv1d((1, 64, 4000), (128, 64, 5)), gate="conv1d"),
]

POOLING = [
    Case(Pool("max_pool2d", (1, 64, 112, 112), 3, stride=2, padding=1), gate="pool-max"),
    Case(Pool("max_pool2d", (1, 128, 112, 112), 2, stride=2)),
    Case(Pool("max_pool2d", (1, 256, 20, 20), 5, padding=2)),
    Case(Pool("avg_pool2d", (1, 192, 35, 35), 3, padding=1), gate="pool-average"),
    Case(Pool("avg_pool2d", (1, 128, 56, 56), 2, stride=2)),
    Case(Pool("avg_pool2d", (8, 2048, 7, 7), 7)),
]

ELEMENTWISE = [
    Case(Binary("subtract", (6, 1, 144), (6, 144, 1)), gate="binary-swin-outer"),
    Case(Binary("add", (1, 4, 16, 12, 12), (1, 4, 1, 12, 12)), gate="binary-swin-middle"),
    Case(Binary("subtract", (64, 1, 144), (64, 144, 1))),
    Case(Binary("add", (1, 64, 4, 144, 144), (1, 64, 1, 144, 144)), gate="binary-large-middle"),
    Case(Binary("add", (1, 64, 3, 49, 49), (1, 64, 1, 49, 49))),
    Case(Binary("add", (64, 3, 49, 49), (1, 3, 49, 49))),
    Case(Binary("add", (64, 49, 96), (96,)), gate="binary-row"),
    Case(Binary("add", (1, 3136, 96), (1, 3136, 96)), gate="binary-contiguous"),
    Case(Binary("multiply", (64, 3, 49, 49), ()), gate="binary-scalar"),
    Case(Binary("subtract", (1, 128, 384), (1, 128, 1)), gate="binary-column"),
    Case(Binary("add", (1, 12, 128, 128), (1, 1, 1, 128))),
    Case(Binary("multiply", (8, 512, 7, 7), (8, 512, 1, 1))),
    Case(Binary("subtract", (1080, 1920, 3), (3,)), gate="binary-short-row"),
    Case(Binary("multiply", (720, 1280, 3), (720, 1280, 1)), gate="binary-short-column"),
    Case(Binary("subtract", (500, 1, 3), (1, 500, 3)), gate="binary-short-outer"),
    Case(Binary("add", (32, 3136, 96), (96,))),
]

ELEMENTWISE_VIEWS = [
    Case(Binary("add", (1000, 1000), (1000, 1000), layout="strided"), gate="binary-strided"),
    Case(Binary("add", (1000, 1000), (1000, 1000), layout="transposed"), gate="binary-transposed"),
    Case(Binary("multiply", (64, 96, 100), (100,), layout="transposed")),
]

ELEMENTWISE_FORMS = [
    Case(Binary("multiply", (1, 96, 56, 56), (96, 1, 1), layout="blocked"), gate="binary-blocked-channel"),
    Case(Binary("add", (64, 49, 96), (96,), activation="relu"), gate="binary-activation"),
    Case(Binary("add", (64, 49, 96), (96,), dtype="float64"), gate="binary-float64"),
    Case(Binary("add", (64, 49, 96), (96,), dtype="bfloat16"), gate="binary-bfloat16"),
    Case(Prelu((1, 96, 56, 56)), gate="prelu"),
    Case(Pool("max_pool2d", (1, 64, 112, 112), 3, stride=2, padding=1, blocked=False), gate="pool-nchw"),
    Case(Pool("max_pool2d", (1, 3, 512, 512), 2, stride=2, blocked=False), gate="pool-few-channels"),
    Case(Pool("avg_pool2d", (1, 64, 56, 56), 28, stride=28), gate="pool-large-window"),
    Case(Reduce("mean", (8, 2048, 7, 7), (2, 3), blocked=True), gate="reduce-blocked"),
    Case(Reduce("sum", (1024, 1024), 1, dtype="bfloat16"), gate="reduce-bfloat16"),
    Case(SumToShape((64, 3, 49, 49), (3, 1, 49)), gate="sum-to-shape"),
]

SMALL_CALL = [
    Case(Binary("add", (16,), (16,)), gate="binary-16-floats"),
    Case(Binary("add", (16,), (16,), allocates=True)),
]

ACTIVATIONS = [
    Case(Unary("relu", (1, 196, 1536)), gate="relu"),
    Case(Unary("sigmoid", (1, 196, 1536)), gate="sigmoid"),
    Case(Unary("tanh", (1, 196, 1536)), gate="tanh"),
    Case(Unary("gelu", (1, 196, 1536)), gate="gelu"),
    Case(Unary("log_softmax", (256, 1000)), gate="log-softmax"),
]

SOFTMAX = [
    Case(Unary("softmax", (64, 3, 49, 49)), gate="softmax"),
    Case(Unary("softmax", (16, 6, 49, 49))),
    Case(Unary("softmax", (4, 12, 49, 49))),
    Case(Unary("softmax", (1, 24, 49, 49))),
    Case(Unary("softmax", (1, 12, 128, 128))),
]

LAYER_NORM = [
    Case(LayerNorm((1, 3136, 96)), gate="layer-norm"),
    Case(LayerNorm((1, 784, 384))),
    Case(LayerNorm((1, 784, 192))),
    Case(LayerNorm((1, 196, 768))),
    Case(LayerNorm((1, 196, 384))),
    Case(LayerNorm((1, 49, 1536))),
    Case(LayerNorm((1, 49, 768))),
]

REDUCTIONS = [
    Case(Reduce("sum", (1024, 1024)), gate="reduce-all"),
    Case(Reduce("sum", (1024, 1024), 1), gate="reduce-inner"),
    Case(Reduce("sum", (1024, 1024), 0), gate="reduce-outer"),
    Case(Reduce("sum", (64, 128, 128), 1), gate="reduce-middle"),
    Case(Reduce("sum", (300_000, 3), 1), gate="reduce-short-inner"),
    Case(Reduce("sum", (300_000, 3), 0), gate="reduce-short-outer"),
    Case(Reduce("sum", (4, 250_000), 0)),
    Case(Reduce("mean", (8, 2048, 7, 7), (2, 3))),
    Case(Reduce("mean", (16, 64, 28, 28), (0, 2, 3))),
    Case(Reduce("max", (1024, 1024), 1), gate="reduce-max"),
    Case(Reduce("max", (1024, 1024), 0)),
    Case(Reduce("min", (64, 128, 128), 1)),
]

SWIN_T = [
    Case(Matmul((64, 49, 96), (96, 96), constant_b=True), count=8, gate="linear-folded-batch"),
    Case(Matmul((64, 3, 49, 32), (64, 3, 32, 49)), count=2, gate="matmul-small-batched"),
    Case(Matmul((64, 3, 49, 49), (64, 3, 49, 32)), count=2),
    Case(Matmul((1, 3136, 96), (96, 384), constant_b=True), count=2),
    Case(Matmul((1, 3136, 384), (384, 96), constant_b=True), count=2),
    Case(Matmul((1, 784, 384), (384, 192), constant_b=True)),
    Case(Matmul((16, 49, 192), (192, 192), constant_b=True), count=8),
    Case(Matmul((16, 6, 49, 32), (16, 6, 32, 49)), count=2),
    Case(Matmul((16, 6, 49, 49), (16, 6, 49, 32)), count=2),
    Case(Matmul((1, 784, 192), (192, 768), constant_b=True), count=2),
    Case(Matmul((1, 784, 768), (768, 192), constant_b=True), count=2),
    Case(Matmul((1, 196, 768), (768, 384), constant_b=True)),
    Case(Matmul((4, 49, 384), (384, 384), constant_b=True), count=24),
    Case(Matmul((4, 12, 49, 32), (4, 12, 32, 49)), count=6),
    Case(Matmul((4, 12, 49, 49), (4, 12, 49, 32)), count=6),
    Case(Matmul((1, 196, 384), (384, 1536), constant_b=True), count=6, gate="linear"),
    Case(Matmul((1, 196, 1536), (1536, 384), constant_b=True), count=6),
    Case(Matmul((1, 49, 1536), (1536, 768), constant_b=True)),
    Case(Matmul((1, 49, 768), (768, 768), constant_b=True), count=8),
    Case(Matmul((1, 24, 49, 32), (1, 24, 32, 49)), count=2),
    Case(Matmul((1, 24, 49, 49), (1, 24, 49, 32)), count=2),
    Case(Matmul((1, 49, 768), (768, 3072), constant_b=True), count=2),
    Case(Matmul((1, 49, 3072), (3072, 768), constant_b=True), count=2),
    Case(Matmul((1, 768), (1000, 768), transpose_b=True, constant_b=True), gate="linear-one-row"),
]

MINILM = [
    Case(Matmul((1, 128, 384), (384, 384), constant_b=True), count=24),
    Case(Matmul((1, 12, 128, 32), (1, 12, 32, 128)), count=6),
    Case(Matmul((1, 12, 128, 128), (1, 12, 128, 32)), count=6),
    Case(Matmul((1, 128, 384), (384, 1536), constant_b=True), count=6),
    Case(Matmul((1, 128, 1536), (1536, 384), constant_b=True), count=6),
]

AWKWARD_PRODUCTS = [
    Case(Matmul((1024, 1024), (1024, 1024))),
    Case(Matmul((10000, 4, 4), (10000, 4, 4)), gate="matmul-tiny"),
    Case(Matmul((100000, 3), (3, 3)), gate="matmul-narrow"),
    Case(Matmul((2048, 2048), (2048,)), gate="matmul-vector"),
    Case(Matmul((32, 20000), (32, 20000), transpose_b=True), gate="matmul-deep"),
    Case(Matmul((8, 4, 64, 96), (4, 96, 80)), gate="matmul-broadcast-b"),
    Case(Matmul((50, 60), (16, 8, 60, 70)), gate="matmul-broadcast-a"),
    Case(Matmul((20000, 3, 3), (20000, 3, 3))),
    Case(Matmul((2000, 16, 16), (2000, 16, 16)), gate="matmul-small"),
    Case(Matmul((2048,), (2048, 2048)), gate="matmul-vector-left"),
    Case(Matmul((4, 1024), (1024, 1024))),
    Case(Matmul((4096, 512), (512, 5))),
    Case(Matmul((1000, 2), (2, 1000)), gate="matmul-shallow"),
    Case(Matmul((257, 511), (511, 129))),
    Case(Matmul((500, 300), (700, 300), transpose_b=True), gate="matmul-transposed"),
    Case(Matmul((6, 1, 40, 64), (5, 64, 40))),
]

LARGE_PRODUCTS = [
    Case(Matmul((1024, 1024), (1024, 1024)), gate="matmul-large"),
    Case(Matmul((2048, 2048), (2048, 2048))),
    Case(Matmul((1024, 1024), (1024, 1024), dtype="float64"), gate="matmul-float64"),
    Case(Matmul((2048, 2048), (2048, 2048), dtype="float64")),
]

MATMUL_FORMS = [
    Case(Matmul((4096, 512), (512, 3)), gate="matmul-few-columns"),
    Case(Matmul((196, 384), (384, 1536), constant_b=True, bias=True, activation="gelu"), gate="linear-gelu"),
    Case(Matmul((256, 256), (256, 256), dtype="int32"), gate="matmul-int32"),
    Case(Matmul((256, 256), (256, 256), dtype="float16"), gate="matmul-float16"),
]

GRADIENTS = [
    Case(MatmulGrad((8, 4, 64, 96), (4, 96, 80)), gate="matmul-grad"),
    Case(MatmulGrad((50, 60), (16, 8, 60, 70)), gate="matmul-grad-broadcast-a"),
    Case(MatmulGrad((64, 49, 96), (96, 96))),
    Case(MatmulGrad((64, 3, 49, 32), (3, 32, 49))),
    Case(MatmulGrad((6, 1, 40, 64), (5, 64, 40))),
]

RESIDUALS = [
    Case(Matmul((64, 3, 49, 32), (64, 3, 32, 49), residual=(1, 3, 49, 49)), gate="matmul-broadcast-residual"),
    Case(Matmul((64, 3, 49, 32), (64, 3, 32, 49), residual=(64, 1, 49, 49))),
    Case(Matmul((4, 12, 49, 32), (4, 12, 32, 49), residual=(1, 12, 49, 49))),
    Case(Matmul((1, 12, 128, 32), (1, 12, 32, 128), residual=(1, 1, 1, 128))),
    Case(Matmul((64, 49, 96), (96, 96), constant_b=True, residual=(49, 1))),
    Case(Matmul((1, 784, 768), (768, 192), constant_b=True, residual=(1, 784, 192))),
]

_BFLOAT16_GATES: dict[Problem, str] = {
    Matmul((1, 196, 384), (384, 1536), constant_b=True): "linear-bfloat16",
    Matmul((64, 3, 49, 32), (64, 3, 32, 49)): "matmul-bfloat16",
}

ATTENTION = [
    Case(Attention((1, 12, 128, 32), (1, 12, 128, 32)), gate="attention"),
    Case(Attention((1, 6, 1500, 64), (1, 6, 1500, 64))),
    Case(Attention((1, 8, 2048, 64), (1, 8, 2048, 64), causal=True)),
    Case(Attention((1, 9, 1, 64), (1, 3, 1000, 64)), gate="attention-one-query"),
    Case(Attention((64, 3, 49, 32), (64, 3, 49, 32))),
]

OTHER_ATTENTION = [
    Case(Attention((1, 12, 197, 64), (1, 12, 197, 64))),
    Case(Attention((1, 8, 300, 128), (1, 2, 300, 128), causal=True), gate="attention-causal"),
    Case(Attention((2, 8, 1024, 40), (2, 8, 77, 40))),
    Case(Attention((1, 1, 1024, 512), (1, 1, 1024, 512))),
    Case(Attention((3, 12, 11, 32), (3, 12, 11, 32))),
    Case(Attention((1, 12, 1, 64), (1, 12, 90, 64))),
    Case(Attention((1, 32, 1, 128), (1, 8, 4096, 128))),
    Case(Attention((1, 16, 1, 80), (1, 1, 2000, 80))),
]

WINDOWS = [
    Case(Window("conv3d", (1, 32, 32, 32, 32), (32, 32, 3, 3, 3), padding=1), gate="conv-volume"),
    Case(Window("conv3d", (1, 1, 64, 64, 64), (16, 1, 3, 3, 3), padding=1)),
    Case(Window("conv3d", (1, 64, 16, 28, 28), (128, 64, 3, 3, 3), stride=2, padding=1)),
    Case(Window("conv_transpose2d", (1, 128, 32, 32), (128, 64, 2, 2), stride=2)),
    Case(
        Window("conv_transpose2d", (4, 128, 16, 16), (128, 64, 4, 4), stride=2, padding=1),
        gate="conv-transposed",
    ),
    Case(Window("conv_transpose1d", (1, 256, 400), (256, 128, 16), stride=8, padding=4)),
]

FILTERS = [
    Case(Filter("correlate", 3, (1080, 1920))),
    Case(Filter("correlate", 7, (1080, 1920, 3), dtype="uint8"), gate="filter-direct"),
    Case(Filter("correlate", 63, (1024, 1024)), gate="filter-fft"),
    Case(Filter("gaussian_filter", 1, (2048, 2048))),
    Case(Filter("gaussian_filter", 8, (1024, 1024), dtype="float64")),
    Case(Filter("gaussian_filter", 2, (1080, 1920, 3), dtype="uint8"), gate="filter-separable"),
    Case(Filter("uniform_filter", 51, (1024, 1024)), gate="filter-running"),
    Case(Filter("maximum_filter", 51, (1024, 1024), dtype="uint16")),
]

VOLUME_FILTERS = [
    Case(Filter("gaussian_filter", 2, (160, 160, 160), 3)),
    Case(Filter("correlate", 3, (128, 128, 128), 3)),
    Case(Filter("uniform_filter", 9, (160, 160, 160), 3)),
]

OTHER_FILTERS = [
    Case(Filter("correlate", 5, (480, 640), dtype="uint8")),
    Case(Filter("correlate", 17, (700, 900, 3))),
    Case(Filter("correlate", 101, (1024, 1024), dtype="float64")),
    Case(Filter("gaussian_filter", 1, (96, 96))),
    Case(Filter("gaussian_filter", 20, (1500, 2000))),
    Case(Filter("uniform_filter", 3, (1080, 1920, 3), dtype="uint8")),
    *(Case(Filter("uniform_filter", size, (2048, 2048))) for size in (11, 101, 501)),
    *(Case(Filter("maximum_filter", size, (2048, 2048), dtype="uint8")) for size in (3, 11, 101, 501)),
    Case(Filter("maximum_filter", 15, (1080, 1920))),
]

NETWORK_PEERS = ("onnxruntime", "torch")
MATMUL_PEERS = ("numpy", *NETWORK_PEERS)
ELEMENTWISE_PEERS = ("numpy", "torch", "numexpr")

SUITES = {
    "resnet50": Suite(RESNET50, NETWORK_PEERS, subsets={"3x3 stride 1 at 56, 28, 14": RESNET50_3X3}),
    "mobilenet_v2": Suite(MOBILENET_V2, NETWORK_PEERS, turn_seconds=0.008),
    "other_convs": Suite(OTHER_CONVS, NETWORK_PEERS),
    "image_filter": Suite(IMAGE_FILTER, ("scipy",)),
    "window": Suite(WINDOWS, ("torch",), turn_seconds=0.05),
    "one_off_window": Suite(varied(WINDOWS, {}, one_off=True), ("torch",), turn_seconds=0.05),
    "filter": Suite(FILTERS, ("opencv",), turn_seconds=0.05),
    "filter_volumes": Suite(VOLUME_FILTERS, ("scipy",), turn_seconds=0.05),
    "other_filters": Suite(OTHER_FILTERS, ("opencv",), turn_seconds=0.05),
    "one_off_conv": Suite(
        varied(RESNET50, {_LAYER: "conv-one-off"}, layout="NCHW", one_off=True), ("torch",)
    ),
    "tile_2x2": Suite(
        varied(RESNET50, {_LAYER: "conv-tile-2x2"}, algorithm="direct", tile_2x2=True), ("nk-default-tile",)
    ),
    "conv_forms": Suite(CONV_FORMS),
    "pooling": Suite(POOLING, NETWORK_PEERS),
    "elementwise": Suite(ELEMENTWISE, ELEMENTWISE_PEERS),
    "elementwise_views": Suite(ELEMENTWISE_VIEWS, ELEMENTWISE_PEERS),
    "elementwise_forms": Suite(ELEMENTWISE_FORMS),
    "no_cliff": Suite(
        [Case(add) for add in random_broadcasts(200, seed=0)],
        ("nk-same-shape",),
        within=2,
        turn_seconds=0.003,
    ),
    "small_call": Suite(SMALL_CALL, ("numpy",)),
    "activations": Suite(ACTIVATIONS, NETWORK_PEERS),
    "softmax": Suite(SOFTMAX, NETWORK_PEERS),
    "layer_norm": Suite(LAYER_NORM, NETWORK_PEERS),
    "reductions": Suite(REDUCTIONS, ("numpy",)),
    "swin_t": Suite(SWIN_T, MATMUL_PEERS, turn_seconds=0.008),
    "minilm": Suite(MINILM, MATMUL_PEERS),
    "matmul_awkward": Suite(AWKWARD_PRODUCTS, MATMUL_PEERS),
    "matmul_large": Suite(LARGE_PRODUCTS, MATMUL_PEERS),
    "matmul_forms": Suite(MATMUL_FORMS),
    "matmul_grad": Suite(GRADIENTS, ("torch",)),
    "attention": Suite(ATTENTION, ("torch",)),
    "other_attention": Suite(OTHER_ATTENTION, ("torch",)),
    "residual": Suite(RESIDUALS, ("nk-unfused",)),
    "bfloat16": Suite(varied(SWIN_T, _BFLOAT16_GATES, dtype="bfloat16"), ("nk-float32", "torch")),
}

GATED = [case for suite in SUITES.values() for case in suite.cases if case.gate]
