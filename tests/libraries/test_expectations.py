from types import SimpleNamespace

import pytest

from benchmarks.libraries.expectations import Fault, surprise

OVERRUN = Fault(confirmation="overrun", kinds=["out_of_bounds"])
RACE = Fault(confirmation="race", kinds=["race"], only_on="cuda")
ZEROS = Fault(confirmation="zeros", kinds=["wrong_output"], suite="standard")


def job(verdict, *kinds, device="cpu", suite="quick"):
    findings = [SimpleNamespace(kind=kind, severity="error") for kind in kinds]
    findings.append(SimpleNamespace(kind="refused", severity="warning"))
    environment, request = SimpleNamespace(device=device), SimpleNamespace(suite=suite)
    return SimpleNamespace(
        verdict=verdict, findings=findings, environment=environment, request=request
    )


@pytest.mark.parametrize(
    ("ended", "faults", "told"),
    [
        (job("pass"), [], None),
        (job("error"), [], "error, not pass"),
        (job("incomplete"), [], "incomplete, not pass"),
        (job("pass"), [OVERRUN], "pass, not fail"),
        (job("fail", "out_of_bounds"), [OVERRUN], None),
        (job("fail", "crash"), [], "no confirmed fault explains its crash"),
        (job("fail", "out_of_bounds", "crash"), [OVERRUN], "no confirmed fault explains its crash"),
        (job("pass"), [RACE], None),
        (job("fail", "race"), [RACE], "no confirmed fault explains its race"),
        (job("pass", device="cuda"), [RACE], "pass, not fail"),
        (job("fail", "race", device="cuda"), [RACE], None),
        (job("pass"), [ZEROS], None),
        (job("pass", suite="deep"), [ZEROS], "pass, not fail"),
    ],
)
def test_a_job_must_show_the_confirmed_faults_and_no_other(ended, faults, told):
    assert surprise(ended, faults, out_of_time=False) == told


def test_running_out_of_time_excuses_only_a_missing_verdict():
    assert surprise(job("incomplete"), [OVERRUN], out_of_time=True) is None
    assert surprise(job("error"), [], out_of_time=True) == "error, not pass"
