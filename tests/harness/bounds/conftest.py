import pytest

from kvet_workers.engine.diagnosis import shrinking


@pytest.fixture(autouse=True)
def unshrunk(monkeypatch):
    """These tests look at the case that they name. Shrinking it would take most of their time."""
    monkeypatch.setattr(shrinking, "can_shrink", lambda _: False)
