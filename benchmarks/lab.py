"""An embedded lab with an empty database, for benchmarks."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kvet import Client
from kvet.embedded import EmbeddedLab
from kvet_service.settings import ServiceSettings


@contextmanager
def lab() -> Iterator[Client]:
    with tempfile.TemporaryDirectory() as folder:
        settings = ServiceSettings(data_dir=Path(folder), token=secrets.token_hex())
        with EmbeddedLab(settings) as embedded:
            embedded.work(slots=1, sandbox="required")
            with Client(*embedded.serve()) as client:
                yield client
