"""A GitHub on loopback. It holds each request to the published description, and to these rules:

a valid token, writes a second apart, no request under a rate limit, no change to a check run that
has ended, and the limits on sizes. `breaches` lists what broke one.
"""

import base64
import itertools
import json
import threading
import traceback
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.github.published import Operation

APP, INSTALLATION, REPOSITORY = 4321, 77, "acme/ops"
_REPO = "/repos/{owner}/{repo}"
_ROUTES = {
    "token": ("POST", "/app/installations/{installation_id}/access_tokens"),
    "pull": ("GET", _REPO + "/pulls/{pull_number}"),
    "permission": ("GET", _REPO + "/collaborators/{username}/permission"),
    "ref": ("GET", _REPO + "/git/ref/{ref}"),
    "compare": ("GET", _REPO + "/compare/{basehead}"),
    "tree": ("GET", _REPO + "/git/trees/{tree_sha}"),
    "blob": ("GET", _REPO + "/git/blobs/{file_sha}"),
    "list_checks": ("GET", _REPO + "/commits/{ref}/check-runs"),
    "get_check": ("GET", _REPO + "/check-runs/{check_run_id}"),
    "create_check": ("POST", _REPO + "/check-runs"),
    "update_check": ("PATCH", _REPO + "/check-runs/{check_run_id}"),
    "list_comments": ("GET", _REPO + "/issues/{issue_number}/comments"),
    "create_comment": ("POST", _REPO + "/issues/{issue_number}/comments"),
    "update_comment": ("PATCH", _REPO + "/issues/comments/{comment_id}"),
}
MOST_ENTRIES = 1000  # of a recursive tree; GitHub's limit is higher


@dataclass
class Fault:
    """What the next request to a route gets. With `lands`, it takes effect all the same."""

    route: str
    status: int | None  # None drops the connection
    lands: bool = False
    headers: dict = field(default_factory=dict)
    message: str = "trouble"
    quiet_until: float = 0


class NotFound(Exception):
    pass


class StandIn:
    def __init__(self, git, public_key, clock):
        self.git, self._public_key, self._clock = git, public_key, clock
        self.pulls, self.checks, self.comments = {}, [], []
        self.permissions = {"writer": "write", "reader": "read"}
        self.tokens, self.faults, self.requests, self.breaches = {}, [], [], []
        self._ids = itertools.count(2**33)
        self._last_write = self._quiet_until = 0
        self._operations = {name: Operation(*route) for name, route in _ROUTES.items()}
        self._server = HTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/v3"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add_comment(self, pull, body, app=None):
        made_by = {"performed_via_github_app": app and {"id": app}}
        self.comments.append({"id": next(self._ids), "pull": pull, "body": body, **made_by})
        return self.comments[-1]

    def respond(self, method, target, headers, body):
        url = urlsplit(target)
        name, operation, arguments = next(
            (name, operation, {key: unquote(text) for key, text in found.groupdict().items()})
            for name, operation in self._operations.items()
            if operation.method == method
            and (found := operation.pattern.fullmatch(url.path.removeprefix("/api/v3")))
        )
        query = dict(parse_qsl(url.query))
        operation.hold(arguments | query, body)
        self.requests.append(name)
        self._hold_to_rules(name, method, headers)
        if name != "token":
            assert f"{arguments.pop('owner')}/{arguments.pop('repo')}" == REPOSITORY
            if self.tokens.get(headers["Authorization"].removeprefix("Bearer "), 0) < self._clock():
                return 401, {}, {"message": "Bad credentials"}
        if fault := next((fault for fault in self.faults if fault.route == name), None):
            self.faults.remove(fault)
            self._quiet_until = fault.quiet_until
        try:
            if not fault or fault.lands:
                found = getattr(self, f"_{name}")(*arguments.values(), body or query)
        except NotFound:
            return 404, {}, {"message": "Not Found"}
        if fault:
            return fault.status, fault.headers, {"message": fault.message}
        links = {}
        if isinstance(found, list):
            size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
            if len(found) > page * size:
                after = f"{self.url.removesuffix('/api/v3')}{url.path}"
                links["Link"] = f'<{after}?{urlencode(query | {"page": page + 1})}>; rel="next"'
            found = found[(page - 1) * size : page * size]
        status, answer = operation.answer(found)
        return status, links, answer

    def _hold_to_rules(self, name, method, headers):
        now = self._clock()
        assert now >= self._quiet_until, "a request under a rate limit"
        assert headers["User-Agent"] and headers["X-GitHub-Api-Version"]
        if name == "token":
            import jwt

            unchecked = {"verify_exp": False, "verify_iat": False}  # they go by the tests' clock
            token = headers["Authorization"].removeprefix("Bearer ")
            claims = jwt.decode(token, self._public_key, ["RS256"], unchecked, issuer=str(APP))
            assert claims["iat"] <= now < claims["exp"] <= now + 600
        elif method != "GET":
            assert now >= self._last_write + 1, "two writes within a second"
            self._last_write = now

    def _token(self, installation, _):
        assert int(installation) == INSTALLATION
        token, until = f"ghs_{next(self._ids)}", self._clock() + 3600
        self.tokens[token] = until
        return {"token": token, "expires_at": datetime.fromtimestamp(until, UTC).isoformat()}

    def _pull(self, number, _):
        return self.pulls[int(number)]

    def _permission(self, user, _):
        if user not in self.permissions:
            raise NotFound
        return {"permission": self.permissions[user]}

    def _ref(self, ref, _):
        return {"object": {"sha": self.git.sha(f"refs/{ref}")}}

    def _compare(self, both, _):
        base = self.git.git("merge-base", *both.split("...")).decode().strip()
        return {"merge_base_commit": {"sha": base}}

    def _tree(self, sha, query):
        entries = list(self.git.entries(sha, "recursive" in query))
        truncated = "recursive" in query and len(entries) > MOST_ENTRIES
        return {"tree": entries[:MOST_ENTRIES] if truncated else entries, "truncated": truncated}

    def _blob(self, sha, _):
        return {"content": base64.encodebytes(self.git.git("cat-file", "blob", sha)).decode()}

    def _list_checks(self, sha, query):
        wanted = [
            c for c in self.checks if (c["head_sha"], c["name"]) == (sha, query["check_name"])
        ]
        return {"check_runs": wanted if query.get("filter") == "all" else wanted[-1:]}

    def _get_check(self, number, _):
        return _among(self.checks, number)

    def _create_check(self, body):
        self.git.sha(body["head_sha"])
        self.checks.append({"id": next(self._ids), "statuses": [], "annotations": []})
        return self._update_check(self.checks[-1]["id"], body)

    def _update_check(self, number, body):
        check, output = _among(self.checks, number), body["output"]
        assert check.get("status") != "completed", "a change to a check run that has ended"
        assert len(output["summary"].encode()) <= 65535
        for note in output.get("annotations", []):
            assert len(note["title"]) <= 255 and len(note["message"].encode()) <= 65536
            check["annotations"].append(note)
        check |= body | {"output": output | {"annotations_count": len(check["annotations"])}}
        check["statuses"] = list(dict.fromkeys([*check["statuses"], body["status"]]))
        return check

    def _list_comments(self, pull, _):
        return [comment for comment in self.comments if comment["pull"] == int(pull)]

    def _create_comment(self, pull, body):
        return self._update_comment(self.add_comment(int(pull), "", APP)["id"], body)

    def _update_comment(self, number, body):
        comment = _among(self.comments, number)
        assert comment["performed_via_github_app"] == {"id": APP}, "an edit of another's comment"
        assert len(body["body"].encode()) <= 65000
        comment["body"] = body["body"]
        return comment


def _among(things, number):
    if found := [thing for thing in things if thing["id"] == int(number)]:
        return found[0]
    raise NotFound


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        stand_in, data = (
            self.server.stand_in,
            self.rfile.read(int(self.headers["Content-Length"] or 0)),
        )
        try:
            body = json.loads(data) if data else None
            status, headers, answer = stand_in.respond(self.command, self.path, self.headers, body)
        except Exception:
            stand_in.breaches.append(f"{self.command} {self.path}\n{traceback.format_exc()}")
            status, headers, answer = 400, {}, {}
        if status:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST = do_PATCH = serve

    def log_message(self, *_):
        pass
