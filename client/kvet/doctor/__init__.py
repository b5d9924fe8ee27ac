"""What is wrong with this machine and its connections, and how to mend it."""

import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec

from kvet.doctor import connections
from kvet.doctor.diagnosis import Diagnosis


def examine() -> Iterator[Diagnosis]:
    if sys.platform == "linux" and find_spec("pynvml"):
        from kvet.doctor import host

        yield from host.examine()
    else:  # a laptop, or the service's image
        yield Diagnosis("kernels", "limit", "this installation has no worker; a lab runs them")
    yield connections.lab()
    if url := os.environ.get("KVET_BROKER_URL"):
        yield connections.broker(url)
    if url := os.environ.get("KVET_DATABASE_URL"):
        yield connections.database(url)
