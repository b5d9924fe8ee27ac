"""An embedded lab with an empty database and a compile cache of its own, for benchmarks."""

import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kvet import Client
from kvet.embedded import EmbeddedLab
from kvet_service.settings import ServiceSettings


@contextmanager
def lab(**options) -> Iterator[Client]:
    with tempfile.TemporaryDirectory() as folder:
        settings = ServiceSettings(data_dir=Path(folder), token=secrets.token_hex())
        with EmbeddedLab(settings) as embedded:
            embedded.work(slots=1, sandbox="required", **options)
            with Client(*embedded.serve()) as client:
                yield client


@contextmanager
def cold_lab() -> Iterator[tuple[Client, Callable[[], None]]]:
    """With a function that removes all that jobs have compiled. The lab's own warm-up stays."""
    with tempfile.TemporaryDirectory() as folder, lab(cache_dir=folder) as client:
        client.check(modes=["eager"], shapes=["4x48"], dtypes=["bf16"])
        entries = "compiled/*/*/*"
        own = {entry for entry in Path(folder).glob(entries) if entry.name != "kernelvet"}

        def forget() -> None:
            for entry in set(Path(folder).glob(entries)) - own:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

        yield client, forget
