"""`pytest --kvet`, and from its recording to a table of verdicts."""

import tomllib
from pathlib import Path
from xml.etree import ElementTree

from kvet import uncovered
from kvet.project import CheckOptions, request_for
from tests.helpers import errors, told

SUITE = """
import pytest, torch
from kernels import Double, by_address, doubled, with_options

@pytest.mark.parametrize("rows", [2, 4])
def test_function(rows):
    x, scratch = torch.randn(rows, 6, device="cuda", requires_grad=True), torch.zeros(1).cuda()
    y = Double.apply(x, scratch, torch.tensor([9, 7]).cuda(), torch.int8)
    y.backward(torch.ones_like(y))

def test_launcher():
    x = doubled(torch.rand(3, 5, device="cuda"))
    with_options(x, scale=2)
    by_address(torch.tensor([x.data_ptr()]).cuda())

@pytest.mark.xfail
def test_overruns():
    doubled(torch.ones(5, device="cuda"), extra=1)
"""
KEPT = '# Ours.\n[github]\nfail_on = "new"  # for now\n'


def test_a_suite_is_checked_and_recorded_and_its_kernels_get_verdicts(python, lab):
    Path("test_kernels.py").write_text(SUITE)
    Path("kvet.toml").write_text(KEPT)

    done = python("-m", "pytest", "--kvet-record", "-n", "1", "--junitxml", "junit.xml")
    text = Path("kvet.toml").read_text()
    written = tomllib.loads(text)

    assert "1 failed, 3 passed" in done.stdout, done.stdout + done.stderr
    assert "never ran: forgotten" in done.stdout
    for name in ("with_options", "by_address"):
        assert f"not recorded: `{name}`" in done.stdout
    [failure] = ElementTree.parse("junit.xml").iter("failure")
    assert "reads element 5 of `X`" in failure.text
    assert text.startswith(KEPT)
    assert written["kernels"] == {
        "Double": {"entry": "kernels.py:Double", "overwrites_grad": True},
        "doubled": {"entry": "kernels.py:doubled"},
    }
    assert written["ops"]["Double"]["mutates"] == ["scratch"]
    assert written["ops"]["Double"]["inputs"][0] == {
        "x": {"shape": [2, 6], "dtype": "float32", "grad": True},
        "scratch": {"shape": [1], "dtype": "float32", "within": [1, 1]},
        "labels": {"shape": [2], "dtype": "int64", "values": [9, 7]},
        "dtype": {"constant": "torch.int8"},
    }
    assert [call["x"]["shape"] for call in written["ops"]["doubled"]["inputs"]] == [[3, 5]]

    fields = {"modes": ["bounds", "eager"]}
    requests = (request_for(CheckOptions(name, fields=fields)) for name in written["ops"])
    right, wrong = (lab.wait(lab.submit(request).id) for request in requests)

    assert (right.verdict, right.findings) == ("pass", []), told(right)
    assert right.reason.startswith("no reference was used")
    assert [finding.kind for finding in errors(wrong)] == ["out_of_bounds"], told(wrong)
    failed = {(check.mode, check.case.id) for check in wrong.checks if check.outcome == "failed"}
    assert ("eager", "3x5 fp32 call=1 x:transposed") in failed
    assert [line.split()[0] for line in uncovered.in_folder(Path(), [right, wrong])] == [
        "forgotten",
        "forward_kernel",
        "backward_kernel",
    ]


def test_without_the_option_the_plugin_imports_nothing_more(python):
    loaded = python("-c", "import sys, kvet.pytest_plugin; print(*sys.modules)").stdout.split()

    assert {"torch", "triton", "pydantic", "wrapt", "kvet.programs"}.isdisjoint(loaded)
