import os
import subprocess
import sys
from pathlib import Path


def test_kernels_in_tritons_interpreter():
    # Triton reads the variable when it is imported, so this takes a process of its own.
    here = Path(__file__).parent
    tests = [*here.glob("test_*rms_norm.py"), f"{here / 'test_tracing.py'}::test_opcheck"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "not gpu", "-p", "no:cacheprovider", *tests],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stdout + run.stderr
