import re

import pytest

from tests.service.acting import SMALL, only_on, slot, submit, token


@only_on("sqlite")
@pytest.mark.parametrize("authorization", ["", "Bearer wrong", "Basic secret", "Bearer "])
def test_every_route_but_health_needs_a_token(http, authorization):
    paths = http.get("/openapi.json").json()["paths"] | {"/docs": ["get"], "/openapi.json": ["get"]}
    stranger = {"Authorization": authorization}

    open_to_all = {
        path
        for path, methods in paths.items()
        for method in methods
        if http.request(method, re.sub(r"{\w+}", "a", path), headers=stranger).status_code != 401
    }

    assert open_to_all == {"/healthz"}


@only_on("sqlite")
@pytest.mark.parametrize(
    ("role", "statuses"),
    [
        ("viewer", [200, 403, 403, 403]),
        ("submitter", [200, 202, 403, 403]),
        ("worker", [403, 403, 200, 403]),
        ("admin", [200, 202, 200, 200]),
    ],
)
def test_each_role_may_do_its_own_part(http, role, statuses):
    http.headers.update(token(http, "someone", role))

    responses = [
        http.get("/v1/jobs"),
        http.post("/v1/jobs", json=SMALL),
        http.post("/v1/workers/w/claim", json={"slot": slot()}),
        http.get("/v1/tokens"),
    ]

    assert [response.status_code for response in responses] == statuses


def test_people_cancel_only_their_own_jobs(http):
    first, second = token(http, "first", "submitter"), token(http, "second", "submitter")
    path = f"/v1/jobs/{submit(http, first)}/cancel"

    assert http.post(path, headers=second).status_code == 403
    assert http.post(path, headers=first).json()["status"] == "cancelled"


@only_on("sqlite")
def test_a_token_is_stored_hashed_and_can_be_revoked(http, settings):
    headers = token(http, "someone", "viewer")
    stored = b"".join(path.read_bytes() for path in settings.data_dir.iterdir())

    assert b"someone" in stored
    assert headers["Authorization"].split()[1].encode() not in stored
    assert http.post("/v1/tokens", json={"name": "someone"}).status_code == 409
    assert http.delete("/v1/tokens/someone").status_code == 204
    assert http.get("/v1/jobs", headers=headers).status_code == 401
