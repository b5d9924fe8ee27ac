"""A released client or worker with today's service, and today's worker with a released one."""

import json

import pytest

from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.features import FEATURES, features_of
from kvet_schemas.requests import JobRequest
from tests.release.openapi import RELEASED, read_as_released, require_released_form
from tests.release.stored import JOBS, as_far_as, checks_of, frozen, job_where
from tests.service.acting import SMALL, beat, claim, only_on, submit

WORKER = frozen("worker")
CANDIDATE = {"entry": "k.py:f", "files": {"k.py": ""}}


def with_op(inputs, **fields):
    return {"op": {"inputs": inputs, "reference": "k.py:f", **fields}, "candidate": CANDIDATE}


def test_a_released_worker_runs_a_job(http):
    then = job_where(id=WORKER["job_id"])
    http.post(f"/v1/jobs/{job_where(status='queued', pull_request=1)['id']}/cancel")
    job_id = http.post("/v1/jobs", json=json.loads(then["request"])).json()["id"]

    http.put("/v1/workers/old", json=WORKER["heartbeat"]).raise_for_status()
    lease = read_as_released(http, "POST", "/v1/workers/{name}/claim", WORKER["claim"], name="old")
    for report in WORKER["reports"]:
        http.post(f"/v1/workers/old/jobs/{lease['job_id']}", json=report).raise_for_status()

    job = read_as_released(http, "GET", "/v1/jobs/{job_id}", job_id=job_id)
    sent = {"verdict": "fail", "checks": checks_of(then), "findings": json.loads(then["findings"])}
    assert as_far_as(sent, job) == sent


@only_on("sqlite")
def test_a_released_client_reads_the_ops_and_a_new_job(http):
    ops = read_as_released(http, "GET", "/v1/ops")
    assert {"rmsnorm", "layernorm", "softmax", "swiglu"} <= {op["name"] for op in ops}

    job = read_as_released(http, "POST", "/v1/jobs", SMALL)
    job = read_as_released(http, "POST", "/v1/jobs/{job_id}/cancel", job_id=job["id"])
    assert job["status"] == "cancelled"


def test_a_job_with_a_new_feature_waits_for_a_worker_that_reads_it(http):
    def claim_as_released():
        return http.post("/v1/workers/old/claim", json=WORKER["claim"]).json()

    http.post(f"/v1/jobs/{job_where(status='queued', pull_request=1)['id']}/cancel")
    http.put("/v1/workers/old", json=WORKER["heartbeat"]).raise_for_status()
    new, plain = submit(http, sizes={"N": 4}), submit(http)

    assert claim_as_released()["job_id"] == plain
    assert claim_as_released() is None
    assert http.get(f"/v1/jobs/{new}").json()["reason"] == (
        "no worker that suits it is new enough to read JobRequest.sizes; upgrade old"
    )
    assert claim(http, "new", **beat(http, "new"))["job_id"] == new


@only_on("sqlite")
def test_a_new_feature_does_not_wait_for_an_older_workers_gpu(http):
    http.post(f"/v1/jobs/{job_where(status='queued', pull_request=1)['id']}/cancel")
    [slot] = WORKER["heartbeat"]["slots"]
    with_gpu = slot | {"environment": slot["environment"] | {"device": "cuda"}}
    http.put("/v1/workers/old", json={"slots": [with_gpu]}).raise_for_status()
    job_id = submit(http, sizes={"N": 4})

    assert claim(http, "new", **beat(http, "new"))["job_id"] == job_id


@pytest.mark.parametrize(
    ("fields", "feature"),
    [
        ({"sizes": {"N": 4}}, "JobRequest.sizes"),
        ({"modes": ["all", "profile"]}, "modes profile"),
        ({"baseline": CANDIDATE | {"env": {"A": "1"}}}, "Candidate.env"),
        (with_op("k.py:inputs"), "an input function"),
        (with_op({"x": "M 2*N"}), "an expression"),
        (with_op({"x": {"shape": "N", "dtype": "int64", "high": "N-1"}}), "an expression"),
        (with_op({"x": "N", "grad": "N"}), "an input named grad"),
        (with_op({"x": "N"}, dims={"N": [4, 8]}), "DimSpec.values"),
        (with_op({"x": {"shape": "N", "dtype": "fp8"}}), "dtype float8_e4m3fn"),
        ({"pinned": [{"shape": [4], "inputs": {"x": {"values": "ends"}}}]}, "values ends"),
    ],
)
def test_a_request_is_known_by_its_new_features(fields, feature):
    assert features_of(JobRequest.model_validate(fields)) == [feature]


def test_each_built_in_op_but_the_releases_is_a_feature():
    plain = [op for op in BUILTIN_OPS if not features_of(JobRequest(op=op, candidate=CANDIDATE))]

    assert sorted(plain) == ["layernorm", "rmsnorm", "softmax", "swiglu"]


def test_the_releases_requests_use_no_new_feature():
    for row in JOBS.values():
        assert features_of(JobRequest.model_validate_json(row["request"])) == []


def test_each_field_and_name_that_a_request_has_gained_is_a_feature():
    def names_in(schema):
        return {*schema.get("enum", [])}.union(
            *map(names_in, [*schema.get("anyOf", []), *filter(None, [schema.get("items")])])
        )

    released, today = RELEASED["components"]["schemas"], JobRequest.model_json_schema()
    gained = set()
    for model, schema in (today["$defs"] | {"JobRequest": today}).items():
        # A new model is reached only through a new field.
        if old := released.get(model) or released.get(f"{model}-Input"):
            for field, form in schema.get("properties", {}).items():
                if before := old["properties"].get(field):
                    gained |= {f"{field} {name}" for name in names_in(form) - names_in(before)}
                else:
                    gained.add(f"{model}.{field}")

    assert "JobRequest.sizes" in gained
    assert gained <= FEATURES


def test_a_whole_suite_on_a_released_op_gives_what_a_released_service_and_client_read(cpu_lab):
    request = json.loads(job_where(kernel="lookup")["request"])
    request |= {"shapes": [], "pinned": [], "suite": "standard", "intent": {}}

    job = cpu_lab.wait(cpu_lab.submit(request).id)

    assert job.verdict == "pass" and len(job.checks) > 20
    require_released_form(job.model_dump(mode="json"), "Job")
    assert set(cpu_lab.workers()[0].slots[0].features) == FEATURES
