"""kernelvet's Python client."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kvet.client import Client
    from kvet.errors import LabError

__all__ = ["Client", "LabError"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `kvet --help` need not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'kvet' has no attribute {name!r}")
    from kvet import client

    return getattr(client, name)
