"""The commands that the docs name. They take minutes, so no other test runs them all."""

import importlib
import re
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
NAMED = {name for page in DOCS.glob("*.md") for name in re.findall(r"-m (benchmarks\.\w+)", page.read_text())}
NEEDS = {"benchmarks.export_models": "transformers"}


@pytest.mark.parametrize("name", sorted(NAMED - {"benchmarks.chart"}))
def test_a_command_starts_and_shows_its_options(name, monkeypatch, capsys):
    if name in NEEDS:
        pytest.importorskip(NEEDS[name])
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    with pytest.raises(SystemExit) as stop:
        importlib.import_module(name).main()
    assert stop.value.code == 0
    assert "options:" in capsys.readouterr().out
