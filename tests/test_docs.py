"""The Python examples of each page run, in order, as one script."""

import re
from pathlib import Path

import pytest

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
