"""The API's OpenAPI document, arranged for reading."""

import json
from typing import Any, NamedTuple

Schema = dict[str, Any]
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "to"}


class Word(NamedTuple):
    text: str
    is_model: bool = False


class Member(NamedTuple):
    name: str
    type: list[Word]
    traits: list[str]
    description: str


class Operation(NamedTuple):
    method: str
    path: str
    description: str
    roles: list[str]
    parameters: list[Member]
    body: list[Word]
    answers: dict[str, list[Word]]


class Described(NamedTuple):
    description: str
    members: list[Member]


def operations(document: Schema) -> dict[str, list[Operation]]:
    """By tag."""
    tagged: dict[str, list[Operation]] = {}
    for path, methods in document["paths"].items():
        for method, about in methods.items():
            parameters = [
                _member(p["name"], p["schema"], p.get("required", False), f"in {p['in']}")
                for p in about.get("parameters", [])
            ]
            answers = {status: _content(answer) for status, answer in about["responses"].items()}
            roles = [role for way in about.get("security", []) for role in way["HTTPBearer"]]
            operation = Operation(
                method.upper(), path, about.get("description", ""), roles, parameters,
                _content(about.get("requestBody", {})), answers,
            )  # fmt: skip
            tagged.setdefault(about.get("tags", ["other"])[0], []).append(operation)
    return tagged


def models(document: Schema) -> dict[str, Described]:
    return {
        name: Described(
            schema.get("description", ""),
            [
                _member(field, member, field in schema.get("required", []))
                for field, member in schema.get("properties", {}).items()
            ],
        )
        for name, schema in document["components"]["schemas"].items()
    }


def _content(holder: Schema) -> list[Word]:
    for media_type, about in holder.get("content", {}).items():
        return _type(about["schema"]) if media_type == "application/json" else [Word(media_type)]
    return []


def _member(name: str, schema: Schema, required: bool, *places: str) -> Member:
    traits = [*places, *(["required"] if required else [])]
    if schema.get("default") is not None and not isinstance(schema["default"], dict | list):
        traits.append(f"default {json.dumps(schema['default'])}")
    bounds = [f"{word} {schema[key]:,.0f}" for key, word in _BOUNDS.items() if key in schema]
    traits += [" ".join(bounds)] if bounds else []
    return Member(name, _type(schema), traits, schema.get("description", ""))


def _type(schema: Schema) -> list[Word]:
    if "$ref" in schema:
        return [Word(schema["$ref"].rpartition("/")[2], is_model=True)]
    if "anyOf" in schema:
        return [word for member in schema["anyOf"] for word in (Word(" | "), *_type(member))][1:]
    if "enum" in schema:
        return [Word(" | ".join(map(json.dumps, schema["enum"])))]
    if "items" in schema:
        return [Word("["), *_type(schema["items"]), Word("]")]
    if isinstance(values := schema.get("additionalProperties"), dict):
        return [Word("{name: "), *_type(values), Word("}")]
    return [Word(schema.get("type", "any"))]
