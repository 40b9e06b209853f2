"""The manual's table of operators is the code's."""

import re
from pathlib import Path

from onnx import defs

from numba_kernels.onnx.expansion import function_versions
from numba_kernels.onnx.registry import CONVERTERS


def listed():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
    table = page.partition("## Operators")[2].partition("|---|---|\n")[2].partition("\n\n")[0]
    return {
        kind: names.split(", ") for kind, names in re.findall(r"^\| (.*) \| (.*) \|$", table, re.MULTILINE)
    }


def test_the_manual_lists_every_converter_and_no_other():
    rows = listed()
    expanded, contributed = rows.pop("By their functions"), rows.pop("`com.microsoft`")
    names = [
        *(name for row in rows.values() for name in row),
        *(f"com.microsoft.{name}" for name in contributed),
    ]
    assert sorted(names) == sorted(CONVERTERS)
    assert not CONVERTERS.keys() & expanded
    # An older release of onnx has fewer operators.
    assert all(function_versions(defs.get_schema(name)) for name in expanded if defs.has(name))
