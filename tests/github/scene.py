"""People on the stand-in GitHub, and a lab whose bot and worker the test moves by hand."""

import hmac
import itertools
import json
import time
import uuid
from datetime import UTC, datetime

from fastapi.testclient import TestClient

from kvet_schemas.requests import JobRequest
from kvet_service.app import create_app
from tests.github import made_up, published
from tests.github.stand_in import APP, INSTALLATION, REPOSITORY
from tests.service import acting

SECRET = "a secret for tests"
TOML = '[kernels.norm]\nentry = "k.py:f"\nshapes = ["2x4"]\ndtypes = ["fp32"]\nmodes = ["eager"]\n'
RIGHT = "import part\ndef f(x, weight): ...\n"
FAULTY = RIGHT + "fault = 1\n"
FILES = {"kvet.toml": TOML, "k.py": RIGHT, "part.py": "", "README.md": ""}


class Clock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now


def signed(event, payload, delivery=None, secret=SECRET):
    """As arguments for a POST."""
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    headers = {"X-GitHub-Event": event, "X-GitHub-Delivery": delivery or str(uuid.uuid4())}
    headers["X-Hub-Signature-256"] = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
    return {"url": "/v1/github/webhook", "content": body, "headers": headers}


class People:
    """Each deed changes the stand-in and is delivered, or with `hold` is kept in `held`."""

    def __init__(self, github, http):
        self.github, self.http, self.held = github, http, []
        self._seconds = itertools.count(10**9)

    def land(self, files):
        git = self.github.git
        parent = git.git("for-each-ref", "--format=%(objectname)", "refs/heads/main").decode()
        return git.commit("refs/heads/main", parent.strip(), files)

    def push(self, files, fork=False, hold=False):
        """To pull request 1, which the first push opens."""
        git, known = self.github.git, self.github.pulls.get(1)
        parent = known["head"]["sha"] if known else git.sha("main")
        sha = git.commit("refs/pull/1/head", parent, files)
        self.github.pulls[1] = known or {
            "number": 1,
            "state": "open",
            "head": {"repo": {"id": 2 if fork else 1}},
            "base": {"ref": "main", "sha": parent, "repo": {"id": 1}},
        }
        self.github.pulls[1]["head"]["sha"] = sha
        self.change("synchronize" if known else "opened", hold)
        return sha

    def change(self, action, hold=False, **fields):
        pull = self.github.pulls[1]
        pull["state"] = "closed" if action == "closed" else "open"
        pull["updated_at"] = datetime.fromtimestamp(next(self._seconds), UTC).isoformat()
        self.tell("pull_request", action, hold=hold, pull_request=pull, **fields)

    def say(self, text, who="writer"):
        issue = {"number": 1, "pull_request": {"url": ""}}
        self.tell(
            "issue_comment", "created", who, issue=issue, comment=self.github.add_comment(1, text)
        )

    def press(self, check, who="writer"):
        """The button of the check run, or else Re-run."""
        run = {"head_sha": check["head_sha"], "pull_requests": []}
        if buttons := check.get("actions"):
            pressed = {"identifier": buttons[0]["identifier"]}
            self.tell("check_run", "requested_action", who, check_run=run, requested_action=pressed)
        else:
            self.tell("check_run", "rerequested", who, check_run=run)

    def tell(self, event, action, who="writer", hold=False, **fields):
        fields |= {"repository": {"full_name": REPOSITORY}, "installation": {"id": INSTALLATION}}
        fields |= {"action": action, "sender": {"login": who}}
        delivery = signed(event, published.payload(event, **fields))
        if hold:
            self.held.append(delivery)
        else:
            assert self.deliver(delivery) == "stored"

    def deliver(self, delivery):
        return self.http.post(**delivery).raise_for_status().json()["detail"]

    @property
    def check(self):
        return self.github.checks[-1]

    @property
    def conclusions(self):
        return [check.get("conclusion") for check in self.github.checks]

    @property
    def said(self):
        """The bot's comments."""
        own = [c for c in self.github.comments if c["performed_via_github_app"] == {"id": APP}]
        return [comment["body"] for comment in own]

    @property
    def comment(self):
        [only] = self.said
        return only


class Scene(People):
    def __init__(self, github, settings, clock):
        self.settings, self.clock, self.labs = settings, clock, []
        super().__init__(github, None)
        self.restart()

    def restart(self):
        """A new process of the service. The one before it just takes no more steps."""
        app = create_app(self.settings)
        lab = app.state.lab
        self.bot = lab.bot = lab.new_bot(self.clock)
        self.http = TestClient(app, headers={"Authorization": "Bearer secret"})
        self.labs.append(lab)
        if not self.settings.database_url:  # only processes die here, never the machine
            with lab.database.engine.connect() as connection:
                connection.connection.execute("PRAGMA synchronous = OFF")

    def step(self):
        self.clock.now += 1
        return self.bot.step()

    def settle(self, wait_s=0):
        """Lets the bot do all that comes due within that time."""
        end = self.clock.now + wait_s
        for _ in range(2000):
            if not self.step():
                if self.clock.now >= end:
                    return
                self.clock.now += wait_s / 15
        raise AssertionError("the bot does not come to rest")

    def claim(self):
        """For a worker with a GPU and a sandbox."""
        slot = acting.slot("cuda")
        slot["environment"]["sandbox"] = True
        return self.http.post("/v1/workers/w/claim", json={"slot": slot}).json()

    def finish(self, lease, **fields):
        return acting.report(self.http, lease, **{"ending": {}} | judged(lease["request"]) | fields)

    def work(self, **fields):
        """Runs every job, and returns their requests."""
        requests = []
        self.settle()
        while lease := self.claim():
            self.finish(lease, **fields).raise_for_status()
            requests.append(JobRequest.model_validate(lease["request"]).model_dump(mode="json"))
            self.settle()
        return requests

    @property
    def jobs(self):
        return self.http.get("/v1/jobs").json()["jobs"][::-1]


def judged(sent):
    """A line that starts with `fault` is one, unless a waiver covers it."""
    request = JobRequest.model_validate(sent)
    findings = [
        made_up.finding(
            location={"file": file, "line": number, "source": line}, message=line, case=None
        )
        for file, text in request.subject.files.items()
        for number, line in enumerate(text.splitlines(), 1)
        if line.startswith("fault") and not request.intent.waivers
    ]
    checks = [
        {"mode": mode, "case": case.model_dump(), "findings": findings[:1]}
        | {"outcome": "failed" if findings else "passed"}
        for mode in request.asked_modes
        for case in request.named_cases()
    ]
    return {"checks": checks, "findings": findings, "planned_checks": len(checks)}
