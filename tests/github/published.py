"""What GitHub publishes: its API's OpenAPI description, and examples of its webhooks' payloads."""

import copy
import json
import re
from functools import cache

from tests.helpers import ROOT

PACKAGES = ROOT / "tests/node_modules/@octokit"


@cache
def description():
    return json.loads((PACKAGES / "openapi/generated/api.github.com.json").read_bytes())


@cache
def payloads():
    events = json.loads((PACKAGES / "webhooks-examples/api.github.com/index.json").read_bytes())
    return {event["name"]: event["examples"] for event in events}


def payload(event, **changes):
    return overlaid(payloads()[event][0], changes)


def overlaid(example, changes):
    if not isinstance(example, dict) or not isinstance(changes, dict):
        return changes
    return example | {key: overlaid(example.get(key), value) for key, value in changes.items()}


def resolved(node):
    if "$ref" not in node:
        return node
    _, _, kind, name = node["$ref"].split("/")
    return description()["components"][kind][name]


class Operation:
    def __init__(self, method, template):
        self.method, self.spec = method, description()["paths"][template][method.lower()]
        self.parameters = {p["name"]: p for p in map(resolved, self.spec["parameters"])}

        def group(found):
            slashes = self.parameters[found[1]].get("x-multi-segment")
            return f"(?P<{found[1]}>{'.+' if slashes else '[^/]+'})"

        self.pattern = re.compile(re.sub(r"\{(\w+)\}", group, template))

    def hold(self, arguments, body):
        """Raises if the request is not as described. An unknown field counts, as a misspelling."""
        from jsonschema import Draft4Validator

        assert self.spec["x-github"]["enabledForGitHubApps"]
        for name, text in arguments.items():
            schema = resolved(self.parameters[name]["schema"])
            Draft4Validator(schema).validate(int(text) if schema["type"] == "integer" else text)
        described = self.spec.get("requestBody")
        if body is None:
            assert not (described and described.get("required"))
        else:
            schema = _closed(described["content"]["application/json"]["schema"])
            Draft4Validator(schema).validate(body)

    def answer(self, changes):
        """The status of success, and its published example with these values."""
        status = min(self.spec["responses"])
        examples = self.spec["responses"][status]["content"]["application/json"]["examples"]
        example = resolved(next(iter(examples.values())))["value"]
        if isinstance(example, list):
            return int(status), [overlaid(example[0], item) for item in changes]
        return int(status), overlaid(example, changes)


def _closed(schema):
    schema = copy.copy(resolved(schema))
    if "items" in schema:
        schema["items"] = _closed(schema["items"])
    if "properties" in schema:
        schema["properties"] = {key: _closed(part) for key, part in schema["properties"].items()}
        schema["additionalProperties"] = False
    return schema
