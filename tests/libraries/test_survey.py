"""The survey's own commands, on a few kernels that are quick in the interpreter."""

import ast
import json
import subprocess
import sys
import tomllib

import pytest

from benchmarks.libraries.expectations import confirmed_faults
from kvet.project import CheckOptions, request_for
from tests.helpers import ROOT

SURVEY = ROOT / "benchmarks" / "libraries"
KERNELS = {
    f"{spec.stem}.{name}": CheckOptions(name, config=spec)
    for spec in sorted(SURVEY.glob("specs/*.toml"))
    for name in tomllib.loads(spec.read_text())["kernels"]
}
VERDICTS = {
    "conch.cache_write": "pass",
    "liger.layer_norm": "pass",
    "optimi.lion": "fail",
    "torchao.quantise_activations": "pass",
}


def run(script, *arguments):
    command = [sys.executable, SURVEY / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_each_entry_is_the_library_s_own():
    for options in KERNELS.values():
        request = request_for(options)

        assert ".py:" not in request.candidate.entry
        assert all(file.endswith(("_ops.py", "shared.py")) for file in request.candidate.files)


def test_the_faults_and_their_confirmations_match():
    faults = confirmed_faults()
    listed = {(name.partition(".")[0], f.confirmation) for name in faults for f in faults[name]}
    written = {
        (file.stem.removesuffix("_faults"), node.name)
        for file in SURVEY.glob("confirmations/*_faults.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
    }

    assert set(faults) <= set(KERNELS)
    assert listed == written


@pytest.mark.slow
def test_unchanged_kernels_get_their_verdicts(device, tmp_path):
    done = run("survey.py", *VERDICTS, "--device", device, "--json", tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.split() for line in done.stdout.splitlines()[: len(VERDICTS)]]
    assert {f"{row[0]}.{row[1]}": row[2] for row in rows} == VERDICTS
    [finding] = json.loads((tmp_path / "optimi.lion.json").read_text())["findings"]
    assert finding["location"]["file"] == "optimi/lion.py"
    assert any("transposed" in condition for condition in finding["conditions"])


@pytest.mark.slow
def test_that_failure_shows_without_kernelvet():
    done = run("confirmations/confirm.py", "optimi.lion")

    assert (done.returncode, done.stdout.split()[1]) == (0, "confirmed"), done.stdout + done.stderr


@pytest.mark.slow
def test_a_pattern_that_names_no_kernel_is_refused():
    done = run("survey.py", "liger.nothing")

    assert done.returncode == 2
    assert "no kernel's name holds 'liger.nothing'" in done.stderr
