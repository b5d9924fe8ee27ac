"""No request holds the service up, or is stored in a form that cannot be read back."""

import base64
import json
import threading

import pytest
from sqlalchemy import event

from kvet_schemas import captured_cases, limits, requests
from kvet_schemas.cases import Case
from kvet_schemas.jobs import Job
from kvet_schemas.workers import Lease
from kvet_service import reading
from tests.service.acting import SMALL, claim, only_on

pytestmark = only_on("sqlite")


def capture(shape="[1, 2]", padding=0):
    header = f'{{"x": {{"dtype": "F32", "shape": {shape}, "data_offsets": [0, 8]}}}}'
    encoded = header.encode() + b" " * padding
    return base64.b64encode(len(encoded).to_bytes(8, "little") + encoded + bytes(8)).decode()


def captured(name="c", cases=({},), **traits):
    named = [{"capture": name, **case} for case in cases]
    return {"captures": {name: capture(**traits)}, "cases": named}


def nested(depth):
    return {"candidate": {"entry": "k:f", "args": {"a": json.loads("[" * depth + "]" * depth)}}}


def with_files(*names):
    return {"candidate": {"entry": "k.py:f", "files": dict.fromkeys(names, "")}}


REFUSED = {
    "modes": ({"modes": [f"eagre{n}" for n in range(100_000)]}, 422, "past the limit of 1,000"),
    "shape": ({"shapes": [["a"] * 1001]}, 422, "past the limit of 1,000"),
    "values": ({"shapes": [["a"] * 1000] * 201}, 422, "past the limit of 200,000"),
    "commas": ({"op": [0] * limits.PUNCTUATION}, 413, "commas"),
    "nesting": (nested(limits.NESTING + 1), 422, "nested deeper"),
    "same file": (with_files("./ k.py", "k.py"), 422, "given twice"),
    "outside": (with_files("./ ../a.py", "k.py"), 422, "inside the submitted folder"),
    "infinite": (captured(shape="[4, 1e999]"), 422, "header is damaged"),
    "header": (captured(padding=2**20), 422, "header is past the limit"),
    "no object": ([], 422, "valid dictionary"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_with_its_cause(http, name):
    body, status, words = REFUSED[name]

    answer = http.post("/v1/jobs", json=body)

    assert (answer.status_code, words in answer.text) == (status, True), answer.text[:500]


@pytest.mark.parametrize(
    "body",
    [
        SMALL | nested(limits.NESTING),
        SMALL | with_files("./ k.py"),
        captured("a\x1bb.safetensors") | {"modes": ["eager"]},
        {"cases": [{"shape": [2], "scalars": {"eps": "a\x1bb"}}], "modes": ["eager"]},
    ],
    ids=["nesting", "space", "capture's name", "scalar"],
)
def test_what_is_taken_can_be_read_back_and_reported_on(http, body):
    place = http.post("/v1/jobs", json=body).headers["location"]

    job = Job.model_validate_json(http.get(place).content)
    lease = Lease.model_validate_json(json.dumps(claim(http)))

    assert job.request.candidate == lease.request.candidate
    [case] = lease.request.named_cases()
    assert Case.model_validate_json(case.model_dump_json()) == case


def test_a_capture_is_decoded_once_for_all_its_cases(database, monkeypatch):
    decoded = []
    monkeypatch.setattr(
        requests, "decoded", lambda text: decoded.append(text) or captured_cases.decoded(text)
    )

    request = reading.job_request(captured(cases=[{"id": f"case {n}"} for n in range(5)]))

    assert (len(decoded), [case.dims["N"] for case in request.cases]) == (1, [2] * 5)


def goes_on_while_reading(monkeypatch, send, other):
    """Whether `other` ends while the request of `send` is still being read."""
    spec, reading_it, answered = requests.JobRequest.spec, threading.Event(), threading.Event()
    waits = []

    def slowly(request):
        reading_it.set()
        waits.append(answered.wait(0 if waits else 10))
        return spec.fget(request)

    monkeypatch.setattr(requests.JobRequest, "spec", property(slowly))
    sending = threading.Thread(target=send)
    sending.start()
    reading_it.wait(10)
    other()
    answered.set()
    sending.join()
    return waits[0]


def test_the_service_answers_while_it_reads_a_request(http, monkeypatch):
    assert goes_on_while_reading(
        monkeypatch, lambda: http.post("/v1/jobs", json=SMALL), lambda: http.get("/healthz")
    )


def test_a_database_with_no_room_is_unhealthy_though_it_answers(http):
    engine = http.app.state.lab.database.engine
    event.listen(engine, "checkout", lambda driver, *_: driver.execute("PRAGMA max_page_count = 1"))
    large = {"candidate": {"entry": "k.py:f", "files": {"k.py": "#" * 2**20}}}

    assert http.get("/healthz").status_code == 200
    assert http.post("/v1/jobs", json=large).status_code == 503
    assert http.get("/healthz").json() == {"database": False, "broker": True}
