"""The Python examples of each page run, in order, as one script, and so do those of the docstrings."""

import doctest
import pydoc
import re
from pathlib import Path

import numpy as np
import pytest

import numba_kernels as nk

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: blocks
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples(page):
    script = "\n".join(EXAMPLES[page])
    assert "assert " in script, "an example should check its own result"
    exec(compile(script, page, "exec"), {"__name__": "example"})


PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (nk, nk.ndimage)
    for name in set(module.__all__) - {"ndimage", "ShapeError"}
}


@pytest.mark.parametrize("name", sorted(PUBLIC))
def test_each_public_name_has_an_example_that_runs(name):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"np": np, "nk": nk}, name, None, 0)
    assert example.examples
    assert not doctest.DocTestRunner().run(example).failed


def test_help_fits_a_screen():
    lines = pydoc.render_doc(nk.conv2d, renderer=pydoc.plaintext).splitlines()
    assert sum(len(line) // 80 + 1 for line in lines) <= 24
