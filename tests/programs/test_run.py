"""`kvet run` on unchanged programs."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

RUN = ("-m", "kvet", "run")

SPREAD_OUT = """
import multiprocessing, os, sys, threading
import torch
from kernels import doubled

def rank(number):
    os.environ["RANK"] = str(number)
    try:
        torch.compile(doubled, fullgraph=True)(torch.ones(5, device="cuda"), extra=number)
    except BaseException:
        pass

if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=rank, args=[2])
    thread = threading.Thread(target=rank, args=[1])
    child.start(), thread.start(), child.join(), thread.join()
    print(sys.argv[1:])
"""

SPOILS = """
import torch, triton, triton.language as tl
from kernels import doubled

@triton.jit
def add(X, TOTAL):
    tl.store(TOTAL, tl.load(TOTAL) + tl.load(X))

@triton.jit
def ratio(X, Y):
    tl.store(Y, tl.load(X) / tl.load(X))

one = doubled(torch.ones(1, device="cuda"))
ratio[(1,)](one * torch.nan, torch.empty_like(one))
for kernel, x in ((add, one), (ratio, one * 0)):
    try:
        kernel[(1,)](x, torch.empty_like(one))
    except SystemExit as stop:
        print(stop.code)
"""


def test_the_tutorial_s_commands_do_what_it_says(python):
    blocks = re.findall(r"```(\w*)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    kvet = f'kvet() {{ {shlex.quote(sys.executable)} -m kvet "$@"; }}\n'

    for language, text in blocks:
        if language == "sh":
            done = subprocess.run(["sh", "-ec", kvet + text], capture_output=True, text=True)
            printed = done.stdout + done.stderr
            assert done.returncode == ("# exits with 1" in text), printed
            assert "Traceback" not in printed
        for line in text.splitlines() if not language else []:
            assert line.partition(", in Triton's interpreter")[0] in printed


def test_threads_processes_and_compiled_code_are_covered_though_they_catch_it(python):
    Path("spread.py").write_text(SPREAD_OUT)

    done = python(*RUN, "-m", "spread", "--record", "-v")

    assert (done.returncode, done.stdout) == (1, "['--record', '-v']\n"), done.stderr
    for words in ("on rank 1", "on rank 2", "never ran: forgotten", "not checked: Inductor's"):
        assert words in done.stderr


def test_a_nan_from_fresh_memory_is_told_from_one_that_is_computed(python):
    Path("spoils.py").write_text(SPOILS)

    done = python(*RUN, "--poison", "spoils.py")

    assert (done.returncode, done.stdout) == (1, "1\n1\n"), done.stderr
    assert "what `add` writes to `TOTAL` depends on fresh memory in `TOTAL`" in done.stderr
    assert "`ratio` writes NaN to `Y`, though its inputs are finite" in done.stderr
    assert done.stderr.count("error: ") == 2


@pytest.mark.parametrize("device", ["cpu"])
def test_with_no_finding_it_exits_as_the_program_does_and_says_that_nothing_ran(python):
    Path("ends.py").write_text("import sys; assert 'torch' not in sys.modules; sys.exit(7)")

    done, missing = python(*RUN, "ends.py"), python(*RUN, "gone.py")

    assert (done.returncode, done.stderr.strip()) == (
        7,
        "not checked: no Triton kernel was launched",
    )
    assert (missing.returncode, missing.stderr) == (
        2,
        "kvet: there is no script or command gone.py\n",
    )


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_the_sanitizer_sees_what_is_not_triton_s(python):
    Path("far.py").write_text(
        "import torch; x = torch.ones(2**10, device='cuda'); x.untyped_storage().resize_(512)\n"
        "print(x.sum().item())"
    )

    done = python(*RUN, "--sanitize", "far.py")

    assert done.returncode == 1
    assert "error: out_of_bounds (found by memcheck)" in done.stderr, done.stderr
