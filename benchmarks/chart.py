"""Draws the README's chart from the tables of docs/performance.md. Needs matplotlib."""

import re
from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
FASTER, SLOWER = "#2b6cb0", "#dd6b20"
TICKS = 0.4, 0.5, 0.7, 1, 1.5, 2, 3


def _ratio(cell: str) -> float | None:
    found = re.search(r"([\d.]+)x", cell)
    return float(found[1]) if found else None


def figures(text: str) -> Iterator[tuple[str, float | None, float | None]]:
    """Name, speed and worst case on two threads, from each table of comparisons with peers."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        for row in rows if "2 threads" in head else ():
            cells = dict(zip(head, row, strict=True))
            yield row[0], _ratio(cells["2 threads"]), _ratio(cells.get("Worst", "").split(";")[-1])


def main() -> None:
    rows = list(figures((DOCS / "performance.md").read_text()))
    figure, axes = plt.subplots(figsize=(8, 0.27 * len(rows) + 1.2), layout="constrained")
    for place, (_, speed, worst) in enumerate(rows):
        assert speed
        axes.barh(place, speed - 1, 0.7, left=1, color=FASTER if speed >= 1 else SLOWER)
        axes.annotate(f" {speed:.2f}x", (max(speed, 1), place), va="center", size=9)
        if worst:
            (dot,) = axes.plot(worst, place, "o", color="black", markersize=4, markeredgecolor="white")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(TICKS[0], TICKS[-1] * 1.1), ylim=(len(rows) - 0.4, -0.6))
    axes.set(xlabel="the fastest peer's time over ours", title="float32, on two cores of an AMD Zen 3 (AVX2)")
    axes.set_xticks(TICKS, labels=[f"{tick}x" for tick in TICKS])
    axes.set_yticks(range(len(rows)), labels=[name.replace("`", "") for name, *_ in rows])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend([dot], ["the worst case"], loc="lower right", handletextpad=0)
    figure.savefig(DOCS / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
