"""What programs rely on, as a list of facts for each name. The same code reads both versions.

A fact that starts with `needs` is something that a caller has to give.
"""

import inspect
import pkgutil
import typing
from enum import Enum

import torch
import typer
import yaml
from pydantic import BaseModel

from kvet.cli.main import app
from kvet_service.github.settings import BotSettings
from kvet_service.settings import ServiceSettings
from kvet_workers.settings import WorkerSettings
from tests.helpers import ROOT


def surface(python_names):
    """`python_names` are as in `kvet.testing:assert_ok`."""
    facts = {name: _of_python(name) for name in python_names}
    facts |= dict(_of_commands("kvet", typer.main.get_command(app)))
    for settings in (ServiceSettings, BotSettings, WorkerSettings):
        facts[settings.__name__] = _of_settings(settings)
    facts["action.yml"] = _of_action()
    facts["torch.ops.kvet"] = _of_torch_ops()
    return {name: list(found) for name, found in facts.items()}


def _of_python(name):
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return
    yield "exists"
    if typing.get_origin(found) is typing.Literal:
        yield from (f"may be {value}" for value in typing.get_args(found))
    elif inspect.isclass(found) and issubclass(found, BaseModel):
        for field, about in found.model_fields.items():
            yield f"has {field}"
            if about.is_required():
                yield f"needs {field}"
    elif inspect.isfunction(found):
        yield from _of_signature(inspect.signature(found))


def _of_signature(signature):
    for place, (name, parameter) in enumerate(signature.parameters.items()):
        kind = parameter.kind
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"takes {kind.description} arguments"
        elif name not in ("self", "cls"):
            if kind != parameter.POSITIONAL_ONLY:
                yield f"takes {name}"
            if kind != parameter.KEYWORD_ONLY:
                yield f"takes {name} at {place}"
            if parameter.default is parameter.empty:
                yield f"needs {name}"
            else:
                yield f"{name} is {parameter.default!r} by default"


def _of_commands(name, command):
    yield name, ["exists", *_of_flags(command)]
    for word, inner in getattr(command, "commands", {}).items():
        yield from _of_commands(f"{name} {word}", inner)


def _of_flags(command):
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for parameter in command.params:
        is_argument = parameter in arguments
        place = [f"argument {arguments.index(parameter) + 1}"] if is_argument else None
        for flag in place or [*parameter.opts, *parameter.secondary_opts]:
            is_switch = not is_argument and parameter.is_flag
            yield f"{flag} is a switch" if is_switch else f"{flag} takes a value"
            if parameter.multiple or parameter.nargs == -1:
                yield f"{flag} may be repeated"
            if isinstance(parameter.default, Enum):
                yield from (f"{flag} may be {choice}" for choice in type(parameter.default))
            if parameter.required:
                yield f"needs {flag}"
            elif parameter.default not in (None, False):
                yield f"{flag} is {parameter.default} by default"


def _of_settings(settings):
    for name, field in settings.model_fields.items():
        variable = (settings.model_config["env_prefix"] + name).upper()
        yield f"reads {variable}"
        if field.is_required():
            yield f"needs {variable}"
        elif field.default_factory is None and field.default:
            yield f"{variable} is {field.default} by default"


def _of_action():
    for name, about in yaml.safe_load((ROOT / "action.yml").read_text())["inputs"].items():
        yield f"takes {name}"
        yield f"needs {name}" if about.get("required") else f"{name} is {about['default']!r}"


def _of_torch_ops():
    """Exported programs name them."""
    pkgutil.resolve_name("kvet_kernels")
    for name in ("fused_rmsnorm_forward", "fused_rmsnorm_backward"):
        yield str(getattr(torch.ops.kvet, name).default._schema)
