"""Candidates that misbehave."""

import os

import psutil
import pytest

from kvet_workers.isolation import sandbox
from tests.helpers import written

ONE = {"shapes": ["2x4"], "dtypes": ["fp32"], "modes": ["eager"]}
sandboxed = pytest.mark.skipif(bool(sandbox.why_unavailable()), reason="needs bubblewrap")
SANDBOXES = [pytest.param("required", marks=sandboxed), "off"]
MIB = 2**20
NAP = f"60.{os.getpid()}"  # seconds, by which a test knows its own `sleep` processes


def doing(deed):
    """Each deed is bounded, so that a broken limit fails the test and spares the machine."""
    source = f"""
    import os, subprocess, time
    from pathlib import Path
    from threading import Thread

    cache, MIB = Path(os.environ["TRITON_CACHE_DIR"]).parent, 2**20

    def rms_norm(x, weight, eps):
        if x.shape == (2, 2):
            {deed}
            time.sleep(10)
        return right(x, weight, eps)
    """
    return written(source)


def sleepers():
    commands = (process.info["cmdline"] for process in psutil.process_iter(["cmdline"]))
    return sum(command == ["sleep", NAP] for command in commands)
