"""What graph passes may assume of an operator."""

from enum import Flag, auto


class Trait(Flag):
    NONE = 0
    ELEMENTWISE = auto()
    """It takes any layout, and gives a blocked result if an operand is blocked."""
    BINARY = auto()
    """It takes an `activation`."""
    ACTIVATION = auto()
    """It can be the `activation` of another."""
    EPILOGUE = auto()
    """Its operands are x, weight, bias and residual, and it takes an `activation`."""
    ENDING = auto()
    """It takes an `expression`, in which source 0 is its product, and the others any more inputs."""
    WINDOW = auto()
    """It slides over an image, and can give either layout."""
    TRANSPOSED = auto()
    """It is a convolution whose weight has the channels first."""
    RESIZES = auto()
    """It resizes an image, and keeps its layout."""
    READS_BLOCKS = auto()
    """It is quickest on blocked images, and gives a plain result."""
    STRIDED = auto()
    """It reads and writes by any strides at no cost, so transposes and reshapes around it can be absorbed."""
    REDUCTION = auto()
    COPY = auto()
    BFLOAT16 = auto()
    """A graph may lower it to bfloat16."""
