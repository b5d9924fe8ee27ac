"""kernelvet's Python client."""

from typing import TYPE_CHECKING, Any

from kvet.draw import Draw
from kvet.errors import LabError

if TYPE_CHECKING:
    from kvet.client import Client

__all__ = ["Client", "Draw", "LabError"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `kvet --help` need not wait for it."""
    if name != "Client":
        raise AttributeError(f"module 'kvet' has no attribute {name!r}")
    from kvet.client import Client

    return Client
