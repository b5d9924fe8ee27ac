"""A tool is trusted only once it has found the fault that was planted for it."""

import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import triton

from kvet.doctor import host
from kvet.reports.terminal import job_as_text
from kvet_schemas.modes import MODES
from kvet_schemas.reports import markdown
from kvet_schemas.reports.results import Result
from kvet_workers.daemon.slot import SlotRunner
from kvet_workers.engine.diagnosis import repro
from kvet_workers.isolation import pythons
from kvet_workers.isolation.launcher import Launcher
from kvet_workers.sanitizer import planted_faults, proof
from kvet_workers.settings import WorkerSettings
from tests.github import made_up
from tests.service.acting import CASE

REPORTS = Path(__file__).with_name("reports")
BANNER = "========= COMPUTE-SANITIZER\n"
REFUSAL = "========= Error: Device not supported. Please refer to the documentation\n"
NO_ERRORS = "========= ERROR SUMMARY: 0 errors\n"
# No tool answers until all four have started.
STAND_IN = """#!/bin/sh
[ "$1" = --version ] && exit
touch {folder}/$2.started
until [ $(ls {folder}/*.started | wc -l) = 4 ]; do sleep 0.01; done
case $2 in
    memcheck) sed s/write_past_end/planted_fault/ {reports}/memcheck.txt;;
    racecheck) printf '{refusal}';;
    initcheck) printf '{no_errors}';;
    synccheck) {synccheck};;
esac
"""


def stand_in(folder, synccheck):
    program = folder / "compute-sanitizer"
    words = {"reports": REPORTS, "refusal": REFUSAL, "no_errors": NO_ERRORS}
    program.write_text(STAND_IN.format(folder=folder, synccheck=synccheck, **words))
    program.chmod(0o755)
    return program


def test_each_tool_has_a_planted_fault():
    tools = {name for name, mode in MODES.items() if mode.tool}

    assert tools == set(proof.TOOLS) == set(planted_faults.FAULTS)


@pytest.mark.parametrize("tool", proof.TOOLS)
def test_only_a_report_of_its_own_fault_proves_a_tool(tool):
    proving = {
        other
        for other in proof.TOOLS
        if not proof.why_blind(tool, BANNER + (REPORTS / f"{other}.txt").read_text())
    }

    assert proving == {tool}


@pytest.mark.parametrize(
    ("output", "ending"),
    [
        (NO_ERRORS, "misses a planted fault here"),
        (REFUSAL + NO_ERRORS, "Device not supported. Please refer to the documentation"),
        ("========= Tool will be disabled.\n" + NO_ERRORS, "fault here: Tool will be disabled."),
        ("cuInit gave CUDA error 100\n" + NO_ERRORS, "fault here: cuInit gave CUDA error 100"),
    ],
)
def test_a_blind_tool_s_own_words_are_kept(output, ending):
    assert proof.why_blind("memcheck", BANNER + output).endswith(ending)


@pytest.mark.parametrize("tool", proof.TOOLS)
def test_a_planted_fault_assembles(tool, tmp_path):
    (tmp_path / "fault.ptx").write_text(planted_faults.ptx(tool))

    command = [triton.knobs.nvidia.ptxas.path, "-arch", "sm_90", "fault.ptx"]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_a_slot_offers_only_the_tools_that_find_theirs(tmp_path, monkeypatch, caplog):
    for tool in proof.TOOLS:
        monkeypatch.setitem(MODES, tool, replace(MODES[tool], needs_gpu=False))
    settings = WorkerSettings(known_good_s=1)
    launcher = Launcher(settings, pythons.own(), on_gpu=False, sandboxed=False)
    launcher.sanitizer = stand_in(tmp_path, synccheck="sleep 60")
    slot = SlotRunner(0, None, {None: launcher}, processes=1, spares=0)
    try:
        slot.wait_until_ready(threading.Event())
        offered = slot.describe().modes
    finally:
        slot.health.close()
        slot.close()
        launcher.close()

    assert set(offered) & set(proof.TOOLS) == {"memcheck"}
    assert "synccheck is not offered: compute-sanitizer did not finish" in caplog.text


def test_the_doctor_names_the_blind_tools_of_the_chosen_toolkit(tmp_path, monkeypatch):
    for name, synccheck in (("bin", f"cat {REPORTS}/synccheck.txt"), ("old", "false")):
        (tmp_path / name).mkdir()
        stand_in(tmp_path / name, synccheck)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "old"), prepend=os.pathsep)

    found = host.compute_sanitizer()

    assert found.state == "limit"
    assert found.found.startswith("no racecheck, initcheck: compute-sanitizer cannot run here")


@pytest.mark.parametrize(("tool", "is_tried"), [("memcheck", True), ("initcheck", False)])
def test_a_repro_script_does_not_pass_under_a_blind_tool(tmp_path, capsys, tool, is_tried):
    for other in proof.TOOLS:
        (tmp_path / f"{other}.started").touch()
    command = [str(stand_in(tmp_path, "true")), "--tool", tool]
    failure = {"tool": command, "planted": (proof.arguments(tool), planted_faults.KERNEL)}
    script = {"__name__": "repro", "__file__": "repro.py", "FAILURES": [failure]}
    exec(Path(repro.__file__).with_name("repro_template.txt").read_text(), script)

    outcome = script["try_in_own_process"](0, tmp_path)

    assert (outcome != script["NOT_TRIED"]) == is_tried, capsys.readouterr().out


@pytest.mark.parametrize("render", [job_as_text, lambda job: markdown.render([Result(job)])])
def test_a_pass_says_which_tools_it_went_without(render):
    outcomes = [
        ("eager", "passed"), ("memcheck", "skipped"), ("racecheck", "skipped"),
        ("initcheck", "skipped"), ("initcheck", "passed"),
    ]  # fmt: skip
    checks = [{"mode": m, "case": CASE, "outcome": o, "reason": "it is off"} for m, o in outcomes]

    assert "Passed without memcheck, racecheck: it is off" in render(made_up.job(checks=checks))


@pytest.mark.gpu
@pytest.mark.parametrize("tool", proof.TOOLS)
def test_the_planted_program_runs_on_a_card(tool):
    subprocess.run([sys.executable, *proof.arguments(tool)], check=True)
