"""Jobs that run in the test's own process."""

import pytest

from kvet.testing import assert_ok
from kvet_workers.engine.diagnosis import shrinking


def failure(*args, **fields):
    """The report of a job that must fail."""
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(AssertionError, match="FAIL ") as raised,
    ):
        patch.setattr(shrinking, "can_shrink", lambda finding: False)  # it has tests of its own
        assert_ok(*args, **fields)
    return str(raised.value)


def table(**inputs):
    """An op whose reference is given apart."""
    return {"inputs": inputs, "reference": "torch:clone"}
