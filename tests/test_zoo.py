"""`standard` finds each faulty kernel of the zoo, and passes each right one."""

import tomllib
from pathlib import Path

import pytest
import triton.language as tl

from kvet import sources
from kvet_schemas.builtin_ops import BUILTIN_OPS
from tests.helpers import ROOT, errors, kept, stored, told

ZOO = tomllib.loads((ROOT / "tests/zoo/zoo.toml").read_text())


def on_each_device(animals):
    for animal in animals:
        name = Path(animal["entry"].partition(":")[0]).stem
        if not animal.get("needs_gpu"):
            yield pytest.param(animal, "cpu", id=f"{name}-cpu")
        yield pytest.param(animal, "cuda", id=f"{name}-cuda", marks=pytest.mark.gpu)


def checked(lab, animal, device, **fields):
    fields |= animal.get("on_a_cpu", {}) if device == "cpu" else {}
    candidate, op = stored(animal["entry"]), animal["op"]
    if own := ZOO["ops"].get(op):
        bundle = sources.collect([animal["entry"], own["inputs"], own["reference"]], ROOT)
        entry, inputs, reference = bundle.entries
        candidate = {"files": bundle.files, "entry": entry}
        op = {"name": op, "inputs": inputs, "reference": reference}
    return kept(lab.check(candidate, op=op, **fields))


def is_marked(place):
    return place is not None and place.source.endswith("# fault")


def names_its_line(finding, animal):
    if animal.get("fault_is_launch") and not is_marked(finding.launch):
        return False
    place = finding.location
    named = f"{Path(place.file).name}: {place.source}"
    return is_marked(place) or ("shows_at" in animal and named.startswith(animal["shows_at"]))


def test_each_faulty_kernel_marks_one_line():
    files = [animal["entry"].partition(":")[0] for animal in ZOO["faulty"]]

    assert [file for file in files if (ROOT / file).read_text().count(" # fault\n") != 1] == []


def test_at_most_half_are_rms_norms():
    ops = [animal["op"] for animal in (*ZOO["faulty"], *ZOO["right"])]

    assert 2 * sum("rmsnorm" in op for op in ops) <= len(ops)


def test_each_built_in_op_has_a_right_kernel():
    assert {animal["op"] for animal in ZOO["right"]} >= set(BUILTIN_OPS)


@pytest.mark.parametrize(("animal", "device"), list(on_each_device(ZOO["faulty"])))
def test_a_faulty_kernel_is_found(lab, device, animal):
    # The interpreter is slow, so there the job runs to its end only if it first fails otherwise.
    for fail_fast in (True, False) if device == "cpu" else (False,):
        job = checked(lab, animal, device, fail_fast=fail_fast)
        wanted = (animal["kind"], animal["severity"])
        if found := [f for f in job.findings if (f.kind, f.severity) == wanted]:
            break

    assert job.verdict == ("fail" if animal["severity"] == "error" else "pass"), told(job)
    assert found, told(job)
    assert names_its_line(found[0], animal), told(job)
    for word in animal.get("conditions", []):
        assert word in " ".join(found[0].conditions), told(job)
    assert len(errors(job)) <= 1, told(job)
    assert not [check for check in job.checks if check.outcome == "error"], told(job)


@pytest.mark.parametrize(("animal", "device"), list(on_each_device(ZOO["right"])))
def test_a_right_kernel_passes(lab, device, animal):
    if "block_pointers" in animal["entry"] and "removed" in tl.make_block_ptr.__doc__:
        pytest.skip("this Triton has no block pointers")

    job = checked(lab, animal, device)

    assert job.verdict == "pass", told(job)
    slow = {"slow_compilation"} if animal.get("compiles_slowly") else set()
    assert {f.kind for f in job.findings} <= {"not_traceable", "refused", *slow}, told(job)
    unjudged = [c for c in job.checks if c.mode == "eager" and c.outcome != "passed"]
    for check in (check for check in unjudged if not check.findings):
        assert animal.get("outgrows_a_card"), told(job)
        assert check.case.elements > 2**31 and "free memory" in check.reason, told(job)
