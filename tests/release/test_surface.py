"""Routes, fields, commands, flags, settings, the action's inputs and importable names."""

import copy

import pytest

from kvet_service.app import create_app
from kvet_service.settings import ServiceSettings
from tests.release.openapi import RELEASED, Comparison
from tests.release.stored import frozen
from tests.release.surface import surface


def test_every_name_and_flag_is_still_there_and_asks_for_no_more():
    released = frozen("surface")
    today = surface([name for name in released if ":" in name])

    broken = []
    for name, facts in released.items():
        now = today.get(name, [])
        lost = [fact for fact in facts if fact not in now and not fact.startswith("needs ")]
        broken += [f"{name} no longer: {fact}" for fact in lost]
        broken += [f"{name} now {f}" for f in now if f not in facts and f.startswith("needs ")]
    assert broken == []


def test_every_route_and_field_is_still_there_and_asks_for_no_more(tmp_path):
    today = create_app(ServiceSettings(data_dir=tmp_path)).openapi()

    assert list(Comparison(RELEASED, today).losses()) == []


@pytest.mark.parametrize(
    ("model", "change", "told"),
    [
        ("Finding-Output", lambda s: s["properties"].pop("hint"), "findings[].hint is gone"),
        ("Finding-Output", lambda s: s["properties"]["kind"]["enum"].pop(), "kind lost values"),
        ("Location", lambda s: s["properties"]["line"].update(type="string"), "no longer integer"),
        ("Timing", lambda s: s["required"].remove("samples"), "may now leave out samples"),
        ("Waiver", lambda s: s["required"].append("file"), "now needs file"),
        ("Waiver", lambda s: s["properties"]["reason"].update(maxLength=9), "a tighter maxLength"),
        ("Principal", lambda s: s["properties"]["role"].update(default=""), "another default"),
    ],
)
def test_the_comparison_sees_a_break(model, change, told):
    changed = copy.deepcopy(RELEASED)
    change(changed["components"]["schemas"][model])

    assert any(loss.endswith(told) for loss in Comparison(RELEASED, changed).losses())
