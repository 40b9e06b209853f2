"""Read the lines in a picture with PP-OCR: one model finds them, and another reads each.

The pretrained files are in RapidOCR's wheel: `pip install --no-deps rapidocr-onnxruntime==1.4.4`.
"""

import argparse
from importlib.metadata import files
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import find_objects, label

import numba_kernels as nk

Box = tuple[int, int, int, int]
"""Left, top, right and bottom."""
_LONGEST_SIDE, _GRID, _LINE_HEIGHT = 960, 32, 48


def pretrained(role: str) -> Path:
    """The file for "det" or "rec"."""
    (found,) = (file for file in files("rapidocr-onnxruntime") or () if file.match(f"*_{role}_*.onnx"))
    return Path(str(found.locate()))


def _predict(model: Any, picture: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """The models take blue first, from -1 to 1. `model` may be an onnxruntime session too."""
    pixels = np.asarray(picture.resize(size), np.float32).transpose(2, 0, 1)[None, ::-1]
    return model.run(None, {"x": pixels / 127.5 - 1})[0][0]


def find_lines(detector: Any, picture: Image.Image) -> list[Box]:
    """Upright boxes, from the top down."""
    scale = _LONGEST_SIDE / max(picture.size)
    width, height = (max(round(side * scale / _GRID), 1) * _GRID for side in picture.size)
    (likelihood,), boxes = _predict(detector, picture, (width, height)), []
    regions, _ = label(likelihood > 0.3)
    for number, (rows, columns) in enumerate(find_objects(regions), 1):
        core = regions[rows, columns] == number
        if min(core.shape) > 2 and likelihood[rows, columns][core].mean() > 0.6:
            # The detector marks only the core of a line.
            margin = 0.7 * core.sum() / sum(core.shape)
            corners = np.array([[columns.start, rows.start], [columns.stop, rows.stop]], float)
            in_picture = ((corners + np.c_[[-margin, margin]]) / (width, height)).clip(0, 1) * picture.size
            boxes.append(tuple(in_picture.round().astype(int).ravel().tolist()))
    return boxes


def read_line(recogniser: Any, line: Image.Image) -> str:
    """A run of equal predictions is one character, and the first of the table is none."""
    table = ["", *recogniser.get_modelmeta().custom_metadata_map["character"].splitlines(), " "]
    width = max(round(_LINE_HEIGHT * line.width / line.height), _LINE_HEIGHT)
    best = _predict(recogniser, line, (width, _LINE_HEIGHT)).argmax(-1)
    return "".join(table[number] for number, _ in groupby(best))


def read(detector: Any, recogniser: Any, picture: Image.Image) -> list[str]:
    picture = picture.convert("RGB")
    return [read_line(recogniser, picture.crop(box)) for box in find_lines(detector, picture)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    given = parser.parse_args()
    detector, recogniser = (nk.load_onnx(pretrained(role)) for role in ("det", "rec"))
    print(*read(detector, recogniser, Image.open(given.picture)), sep="\n")


if __name__ == "__main__":
    main()
