"""Draws the README's chart from the tables of docs/performance.md. Needs matplotlib."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
FASTER, SLOWER = "#2b6cb0", "#dd6b20"
TICKS = 0.25, 0.5, 1, 2, 4, 8, 32
SECTIONS = (
    "Whole models",
    "Fewer bits",
    "Shapes that change",
    "NumPy code",
    "Kernels",
    "Volumes, transposed convolution and filters",
)


def _ratio(cell: str) -> float | None:
    found = re.search(r"([\d.]+)x", cell)
    return float(found[1]) if found else None


def figures(text: str) -> Iterator[tuple[str, str, float, float | None]]:
    """Section, name, speed and worst case, from the first table of each section that is charted."""
    for title, body in re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", text, re.MULTILINE):
        if title not in SECTIONS:
            continue
        table = re.findall(r"(?:^\|.*\n)+", body, re.MULTILINE)[0]
        head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        for cells in (dict(zip(head, row, strict=True)) for row in rows):
            if speed := _ratio(cells["Speed"]):
                name = cells.get("Formula", cells[head[0]]).replace("`", "")
                yield title, name, speed, _ratio(cells.get("Worst", ""))


def _draw(axes: Any, title: str, rows: list[Any]) -> None:
    for place, (_, _, speed, worst) in enumerate(rows):
        axes.barh(place, speed - 1, 0.7, left=1, color=FASTER if speed >= 1 else SLOWER)
        axes.annotate(f" {speed:.{2 if speed < 10 else 0}f}x", (max(speed, 1), place), va="center", size=8)
        if worst:
            axes.plot(worst, place, "o", color="black", markersize=4, markeredgecolor="white")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(TICKS[0], TICKS[-1] * 2), ylim=(len(rows) - 0.4, -0.6))
    axes.set_title(title, size=10, weight="bold")
    axes.set_xticks(TICKS, labels=[f"{tick}x" for tick in TICKS], size=8)
    axes.set_yticks(range(len(rows)), labels=[name for _, name, *_ in rows], size=8)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    rows = list(figures((DOCS / "performance.md").read_text()))
    figure = plt.figure(figsize=(12, 8), layout="constrained")
    for column, titles in zip(figure.subfigures(1, 2), (SECTIONS[:4], SECTIONS[4:]), strict=True):
        groups = [[row for row in rows if row[0] == title] for title in titles]
        panels = column.subplots(len(groups), height_ratios=list(map(len, groups)), sharex=True)
        for axes, title, group in zip(panels, titles, groups, strict=True):
            _draw(axes, title, group)
    figure.suptitle(
        "The fastest peer's time over ours, on two threads of an AMD Zen 4. A dot is the worst case", size=11
    )
    figure.savefig(DOCS / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
