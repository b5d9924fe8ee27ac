"""kernelvet's checks in your own process, for pytest and a debugger."""

from kvet.testing.asserting import assert_ok
from kvet.testing.capturing import capture
from kvet.testing.guarding import NotChecked, bounds

__all__ = ["NotChecked", "assert_ok", "bounds", "capture"]
