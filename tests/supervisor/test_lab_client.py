import json

import httpx
import pytest

from kvet_schemas.workers import Slot
from kvet_workers import lab_client
from kvet_workers.lab_client import LabClient, Refused, Unreachable
from tests.service.acting import slot


@pytest.fixture
def exchange(monkeypatch):
    """A client, the answers that it will get, and the bodies that it has sent."""
    answers, sent = [], []

    def answer(request):
        sent.append(json.loads(request.content))
        return answers.pop(0)

    http = httpx.Client(base_url="http://lab.invalid", transport=httpx.MockTransport(answer))
    monkeypatch.setattr(lab_client, "connect", lambda *_: http)
    return LabClient("", "", "w"), answers, sent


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
