"""Holds today's API to the release's description of it."""

from jsonschema import Draft202012Validator

from tests.release.stored import frozen

RELEASED = frozen("openapi")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")


def require_released_form(value, schema):
    """Raises unless the release's models could read it. Some of them refuse an unknown field."""
    if isinstance(schema, str):
        schema = {"$ref": f"#/components/schemas/{schema}"}
    Draft202012Validator(schema | {"components": RELEASED["components"]}).validate(value)


def read_as_released(http, method, template, body=None, **parts):
    """Today's answer, if a released client could read it."""
    response = http.request(method, template.format(**parts), json=body).raise_for_status()
    answers = RELEASED["paths"][template][method.lower()]["responses"]
    described = answers[str(response.status_code)]["content"]["application/json"]
    require_released_form(response.json(), described["schema"])
    return response.json()


class Comparison:
    """Says what a caller of the `old` API would miss in the `new` one."""

    def __init__(self, old, new):
        self._old, self._new = old, new

    def losses(self):
        for path, operations in self._old["paths"].items():
            for method, old in operations.items():
                where = f"{method.upper()} {path}"
                if new := self._new["paths"].get(path, {}).get(method):
                    yield from self._of_operation(where, old, new)
                else:
                    yield f"{where} is gone"

    def _of_operation(self, where, old, new):
        yield from self._of_schema(where, _request(old), _request(new), True, ())
        for status, answer in old["responses"].items():
            if status not in new["responses"]:
                yield f"{where} no longer answers {status}"
                continue
            forms = _forms(answer), _forms(new["responses"][status])
            yield from self._of_schema(f"{where} {status}", *forms, False, ())

    def _of_schema(self, where, old, new, is_sent, within):
        """Each of the old alternatives needs a new one that loses nothing."""
        if (name := old.get("$ref")) in within:
            return
        within = (*within, name) if name else within
        if is_sent and "default" in old and old["default"] != new.get("default", old["default"]):
            yield f"{where} has another default"
        news = _alternatives(self._new, new)
        for form in _alternatives(self._old, old):
            alike = [other for other in news if other.get("type") in (None, form.get("type"))]
            tries = [list(self._of_form(where, form, other, is_sent, within)) for other in alike]
            yield from min(tries, key=len, default=[f"{where} is no longer {form.get('type')}"])

    def _of_form(self, where, old, new, is_sent, within):
        if "enum" in new and not set(old.get("enum", ["any value"])) <= set(new["enum"]):
            yield f"{where} lost values"
        olds, news = set(old.get("required", [])), set(new.get("required", []))
        if is_sent:
            yield from (f"{where} now needs {name}" for name in news - olds)
            yield from (f"{where} has a tighter {bound}" for bound in _tighter(old, new))
        else:
            yield from (f"{where} may now leave out {name}" for name in olds - news)
        for name, inner in old.get("properties", {}).items():
            if (other := new.get("properties", {}).get(name)) is None:
                yield f"{where}.{name} is gone"
            else:
                yield from self._of_schema(f"{where}.{name}", inner, other, is_sent, within)
        for key in ("items", "additionalProperties", "propertyNames"):
            if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
                yield from self._of_schema(f"{where}[]", old[key], new[key], is_sent, within)


def _request(operation):
    """Its parameters and its body, as the schema of one object."""
    parts = {f"{p['in']} {p['name']}": p for p in operation.get("parameters", [])}
    if body := operation.get("requestBody"):
        parts["body"] = {"schema": _forms(body), "required": body.get("required")}
    return {
        "properties": {name: part["schema"] for name, part in parts.items()},
        "required": [name for name, part in parts.items() if part.get("required")],
    }


def _forms(message):
    content = message.get("content", {})
    return {"properties": {kind: about.get("schema", {}) for kind, about in content.items()}}


def _alternatives(document, schema):
    if "$ref" in schema:
        named = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        return _alternatives(document, named)
    if "anyOf" in schema:
        return [form for part in schema["anyOf"] for form in _alternatives(document, part)]
    return [schema]


def _tighter(old, new):
    upper = [key for key in _UPPER_BOUNDS if key in new and new[key] < old.get(key, float("inf"))]
    lower = [key for key in _LOWER_BOUNDS if key in new and new[key] > old.get(key, float("-inf"))]
    return upper + lower + ["pattern"] * (new.get("pattern") not in (None, old.get("pattern")))
