import pytest

from shapes.sharing import BLOCKING_CORES
from tests.support.tasks import scatter_tasks, slice_any_block


@pytest.fixture(autouse=True)
def _as_on_many_cores(request, monkeypatch):
    """A test whose `target` has many cores gets the slices and runs that they would take, however small."""
    target = getattr(request.node, "callspec", None) and request.node.callspec.params.get("target")
    if getattr(target, "cores", 0) > BLOCKING_CORES:
        slice_any_block(monkeypatch)
        scatter_tasks(monkeypatch)
