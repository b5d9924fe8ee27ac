import json
import re

import httpx
import pytest

from kvet_schemas.jobs import Check
from kvet_schemas.workers import Ending, Lease, Slot
from kvet_workers.daemon import lab_client
from kvet_workers.daemon.lab_client import LabClient, Refused, Unreachable
from kvet_workers.daemon.reporter import Reporter
from tests.service.acting import check, slot


def answered_by(answer, monkeypatch):
    http = httpx.Client(base_url="http://lab.invalid", transport=httpx.MockTransport(answer))
    monkeypatch.setattr(lab_client, "connect", lambda *_: http)
    return LabClient("", "", "w")


@pytest.fixture
def exchange(monkeypatch):
    """A client, the answers that it will get, and the bodies that it has sent."""
    answers, sent = [], []

    def answer(request):
        sent.append(json.loads(request.content))
        return answers.pop(0)

    return answered_by(answer, monkeypatch), answers, sent


def test_a_proxy_s_refusal_stops_a_worker_only_if_the_service_never_answered(exchange):
    client, answers, _ = exchange
    from_proxy = httpx.Response(404, text="page not found")
    answers += [from_proxy, httpx.Response(204), from_proxy]
    answers.append(httpx.Response(401, json={"detail": "the token is not valid"}))

    with pytest.raises(Refused):
        client.heartbeat([])
    client.heartbeat([])
    with pytest.raises(Unreachable):
        client.heartbeat([])
    with pytest.raises(Refused):
        client.heartbeat([])


def test_a_job_from_a_newer_service_ends_with_the_cause(exchange):
    client, answers, sent = exchange
    lease = {"job_id": "a", "fence": 1, "seconds": 9, "owner": "ada", "request": {"novelty": 1}}
    answers += [httpx.Response(200, json=lease), httpx.Response(204)]

    assert client.claim(Slot(**slot())) is None
    assert "may need an upgrade: request: unknown field 'novelty'" in sent[1]["ending"]["error"]


@pytest.mark.parametrize(("most_bytes", "stored", "error"), [(30_000, 8, "^$"), (3_000, 0, "413")])
def test_reports_shrink_to_a_proxy_s_limit_or_end_with_the_cause(
    monkeypatch, most_bytes, stored, error
):
    taken = []

    def answer(request):
        if len(request.content) > most_bytes:
            return httpx.Response(413, text="too large")
        taken.append(json.loads(request.content))
        return httpx.Response(204)

    lease = Lease(job_id="a", fence=1, seconds=60, owner="ada", request={})
    reporter = Reporter(answered_by(answer, monkeypatch), lease)
    with reporter.lock:
        for _ in range(8):
            reporter.add(Check(**check(), notes=["x" * 10_000]), None)
    reporter.finish([], Ending(error=""))

    assert sum(len(report["checks"]) for report in taken) == stored
    assert re.search(error, taken[-1]["ending"]["error"])
