import pytest

from kvet_schemas.jobs import Job
from kvet_schemas.modes import GROUPS
from tests.helpers import kept, told
from tests.processes import up


def test_our_op_passes_standard_with_nothing_skipped_but_empty_launches(lab, device):
    job = kept(lab.check())

    assert (job.verdict, job.findings) == ("pass", []), told(job)
    skipped = [check for check in job.checks if check.outcome != "passed"]
    assert all(check.mode == "bounds" and 0 in check.case.shape for check in skipped), told(job)
    engines = {check.engine for check in job.checks if 0 not in check.case.shape}
    assert engines == {"gpu" if device == "cuda" else "interpreter"}


def test_a_cpu_skips_the_modes_that_need_a_gpu(cpu_lab):
    job = cpu_lab.check(shapes=["4x32"], dtypes=["bf16"], modes=["sanitizer", "cudagraph", "bench"])

    assert job.verdict == "incomplete"
    ran = {check.mode: check for check in job.checks if check.outcome == "passed"}
    assert set(ran) == {"bounds", "bench"}
    assert {check.reason for check in job.checks if check.mode not in ran} == {"it needs a GPU"}
    assert {(t.clock, t.gb_per_s) for t in ran["bench"].timings} == {("interpreter", None)}


@pytest.mark.gpu
def test_every_mode_passes_over_http_and_the_job_outlives_a_restart(tmp_path):
    request = {"shapes": ["8x2048x256", "4096x4099"], "modes": ["all"]}
    with up(tmp_path) as http:
        job_id = http.post("/v1/jobs", json=request).json()["id"]
        before = http.get(f"/v1/jobs/{job_id}", params={"wait": 600}, timeout=630).json()
    with up(tmp_path) as http:
        after = http.get(f"/v1/jobs/{job_id}").json()

    job = kept(Job.model_validate(before))
    assert [check.outcome for check in job.checks] == ["passed"] * 6 * len(GROUPS["all"]), told(job)
    assert job.verdict == "pass"
    assert job.environment.driver
    assert after == before
