import json
import os
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient
from pydantic import ValidationError

from kvet_service.app import create_app
from kvet_service.github import events
from kvet_service.github.settings import BotSettings
from kvet_service.settings import ServiceSettings
from tests.github import published
from tests.github.scene import FAULTY, signed


def test_every_published_payload_of_our_events_parses(key_file):
    read = [
        (event, payload["action"], events.read(event, json.dumps(payload).encode()))
        for event in events.EVENTS
        for payload in published.payloads()[event]
    ]

    assert {event for event, _, _ in read} == set(events.EVENTS)
    assert {(event, action, found.ask.kind) for event, action, found in read if found} == {
        *(("pull_request", a, "change") for a in ("opened", "reopened", "synchronize", "closed")),
        ("check_run", "rerequested", "rerun"),
        ("check_suite", "rerequested", "rerun"),
        ("merge_group", "checks_requested", "enqueue"),
    }


def test_only_signed_deliveries_of_allowed_repositories_are_stored(scene):
    def status(delivery, **headers):
        return scene.http.post(**delivery | {"headers": delivery["headers"] | headers}).status_code

    scene.push({"k.py": FAULTY}, hold=True)
    payload = json.loads(scene.held[0]["content"])
    stranger = published.overlaid(payload, {"repository": {"full_name": "acme-2/ops"}})

    assert status(signed("pull_request", payload, secret="another")) == 401
    assert status(signed("pull_request", b"{", secret="another")) == 401
    assert status(scene.held[0], **{"X-Hub-Signature-256": b"\xff"}) == 401
    assert status(scene.held[0], **{"X-GitHub-Delivery": ""}) == 400
    assert status(signed("pull_request", b"{")) == 400
    assert "does not allow acme-2/ops" in scene.deliver(signed("pull_request", stranger))
    assert "not from the App" in scene.deliver(
        signed("pull_request", payload | {"installation": None})
    )
    assert "asks nothing" in scene.deliver(signed("ping", published.payload("ping")))
    scene.settle()
    assert scene.github.requests == []


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("WEBHOOK_SECRET", "", "needs it"),
        ("REPOSITORIES", "", "needs it"),
        ("REPOSITORIES", "acme", "owner/name"),
        ("PRIVATE_KEY_FILE", "gone.pem", "cannot read gone.pem"),
        ("PRIVATE_KEY_FILE", __file__, "private RSA key"),
        ("APP_ID", "", "without KVET_GITHUB_APP_ID"),
    ],
)
def test_a_mistake_in_the_settings_is_named(github, monkeypatch, name, value, words):
    monkeypatch.setenv(f"KVET_GITHUB_{name}", value)

    with pytest.raises(ValidationError, match=words):
        BotSettings()


def test_the_private_lab_of_a_command_has_no_bot(github, tmp_path):
    with TestClient(create_app(ServiceSettings(data_dir=tmp_path, only_worker="own"))) as http:
        assert "no GitHub App" in http.post(**signed("ping", {})).text


def test_a_lab_without_the_app_does_not_import_the_bot():
    absent = ["jwt", "cryptography", "kvet_service.github.bot"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
        "from kvet_service.app import ServiceSettings, create_app; create_app(ServiceSettings())"
    )
    env = {name: value for name, value in os.environ.items() if "KVET_GITHUB" not in name}

    assert subprocess.run([sys.executable, "-c", script], env=env).returncode == 0
