"""What the notebooks share: a look for their plots, a timer, and the name of the machine."""

from collections.abc import Callable
from io import BytesIO
from time import perf_counter

import matplotlib.pyplot as plt
import numba
from IPython.display import Image, display
from llvmlite.binding import get_host_cpu_name
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#2b6cb0", "#dd6b20", "#8a94a0"


def use_style() -> None:
    plt.rcParams.update(
        {
            "figure.dpi": 90,
            "figure.constrained_layout.use": True,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.titlesize": 11,
            "legend.frameon": False,
        }
    )


def machine() -> str:
    threads = numba.get_num_threads()
    return f"{get_host_cpu_name()}, {threads} thread{'s' * (threads > 1)}"


def seconds(function: Callable[..., object], *args: object, budget: float = 0.15, **kwargs: object) -> float:
    """The best time of a call, which other programs disturb least. The first call may compile."""
    function(*args, **kwargs)
    samples: list[float] = []
    deadline = perf_counter() + budget
    while len(samples) < 5 or perf_counter() < deadline:
        start = perf_counter()
        function(*args, **kwargs)
        samples.append(perf_counter() - start)
    return min(samples)


def show_as_jpeg(figure: Figure) -> None:
    """Photos saved as PNG would make a notebook several times larger."""
    picture = BytesIO()
    figure.savefig(picture, format="jpeg", pil_kwargs={"quality": 90})
    plt.close(figure)
    display(Image(picture.getvalue(), format="jpeg"))
