"""The guard, on a GPU and in the interpreter alike."""

import pytest
import triton.language as tl

from tests.helpers import errors, told, written

OP = {"inputs": {"x": {"shape": "N", "grad": False}}, "reference": "kernel.py:reference"}
LAUNCHER = """
def reference(x):
    return x.clone()

@triton.jit
def fetch(pointers):
    return tl.load(pointers)

@triton.jit
def kernel(X, Y, TABLE, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    {}

def copy(x):
    y, table = x.clone(), torch.tensor([x.data_ptr()], device=x.device)
    kernel[(3,)](x, y, table, len(x), 16)
    return y
"""
BLOCK_POINTER = "tl.make_block_ptr(X, (n,), (1,), (0,), (BLOCK,), (0,))"
LOOP = f"""p = {BLOCK_POINTER}
    for _ in range({{}}):
        {{}}
        p = tl.advance(p, (BLOCK,))"""


def check(lab, body, **case):
    if "block_ptr" in body and "removed" in tl.make_block_ptr.__doc__:
        pytest.skip("this Triton has no block pointers")
    candidate = written(LAUNCHER.format(body), "copy")
    return lab.check(candidate, op=OP, cases=[{"shape": [10], **case}], modes=["bounds"])


@pytest.mark.parametrize(
    ("body", "argument", "operation", "offset", "program"),
    [
        ("tl.load(X + at)", "X", "load", 10, 0),
        ("fetch(X + at)", "X", "load", 10, 0),
        ("tl.load(X - 1)", "X", "load", -1, 0),
        ("tl.store(Y + at + tl.program_id(0), 0.0, at < n)", "Y", "store", 10, 1),
        ("tl.store(Y + 100000000, 0.0)", "Y", "store", 100000000, 0),
        ("tl.atomic_add(Y + at, 0.0, at <= n)", "Y", "atomic", 10, 0),
        ("tl.atomic_cas(TABLE + 1, n.to(tl.int64), n.to(tl.int64))", "TABLE", "atomic", 1, 0),
        ("tl.load(tl.where(at < 5, X + at, Y + at))", "Y", "load", 10, 0),
        ("tl.load(X.to(tl.pointer_type(tl.int64)) + 5)", "X", "load", 10, 0),
        ("tl.store(Y, tl.load(X - 1 + tl.load(TABLE + 1)))", "TABLE", "load", 1, 0),
        ("for i in range(3):\n        tl.store(Y, tl.load(X - 1 - i))", "X", "load", -1, 0),
        (LOOP.format(1, "tl.load(p)"), "X", "load", 10, 0),
        ("i = 0\n    while tl.load(X + i) != 77:\n        i += 1", "X", "load", 10, 0),
    ],
)  # fmt: skip
def test_an_overrun_is_named(lab, body, argument, operation, offset, program):
    job = check(lab, body)

    [finding] = job.checks[0].findings
    assert (finding.kind, finding.argument) == ("out_of_bounds", argument), told(job)
    access = finding.access
    assert (access.operation, access.offset, access.program_id) == (
        operation,
        offset,
        [program, 0, 0],
    )
    assert access.scalars == {"n": "10", "BLOCK": "16"}
    assert finding.location.source in LAUNCHER.format(body)
    assert f"tl.{operation}" in finding.location.source
    assert finding.launch.source.startswith("kernel[(3,)]")
    assert [(f.kind, f.access.offset) for f in job.findings] == [("out_of_bounds", offset)]


def test_of_many_faults_the_lowest_program_s_first_is_named(lab):
    body = """x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    is_bad, wide = x + 3 * y + 15 * z >= 41, tl.arange(0, 512)
    tl.store(Y + wide, 0.0, is_bad & (wide >= 500))
    tl.store(Y - 1 - wide, 0.0, is_bad)"""
    source = LAUNCHER.format(body).replace("(3,)", "(3, 5, 700)")

    job = lab.check(written(source, "copy"), op=OP, cases=[{"shape": [10]}], modes=["bounds"])

    [finding] = job.checks[0].findings
    assert (finding.access.offset, finding.access.program_id) == (500, [2, 3, 2]), told(job)


def test_the_gaps_of_a_strided_view_are_outside_it(lab):
    sliced = {"inputs": {"x": {"layout": "sliced"}}}

    assert check(lab, "tl.load(X + 2 * at, at < n)", **sliced).verdict == "pass"
    [finding] = check(lab, "tl.load(X + at, at < n)", **sliced).checks[0].findings
    assert finding.access.offset == 1


@pytest.mark.parametrize(
    "body",
    [
        "tl.store(Y + at, tl.load(X + at, at < n), at < n)",
        "tl.load(X + 1000 + at - 1000, at >= 0 and at < n)",
        "tl.load(X + at + (X.to(tl.int64) != tl.load(TABLE)) * 99, at < n)",
        "for _ in range(n - 10):\n        tl.store(Y + at, tl.load(X + at))",
        "for i in range(n):\n        if i == n:\n            tl.store(Y + at, tl.load(X + at))",
        LOOP.format(3, "tl.load(p, boundary_check=(0,)).to(p.dtype.element_ty)"),
    ],
)
def test_right_accesses_pass(lab, body):
    job = check(lab, body)

    assert (job.verdict, job.findings, job.checks[0].notes) == ("pass", [], []), told(job)


def test_a_pointer_loaded_from_memory_is_not_checked_and_not_blamed(lab):
    job = check(lab, "tl.load(tl.load(TABLE).to(X.dtype) + at, at < n)")

    assert (job.verdict, job.findings) == ("pass", []), told(job)
    assert job.checks[0].notes[0].startswith("not checked: the load at kernel.py:")


@pytest.mark.gpu
def test_a_crash_that_the_guard_cannot_prevent_names_its_kernel(gpu_lab):
    job = check(gpu_lab, "tl.store((tl.load(TABLE) + 2**45).to(X.dtype), 0.0)")

    [finding] = job.findings
    assert (finding.kind, finding.location.source[:11]) == ("crash", "def kernel("), told(job)
    assert finding.launch.source.startswith("kernel[(3,)]")


def test_masked_lanes_that_reach_the_result_are_a_warning(lab):
    job = check(lab, "x = tl.load(X + at, at < n)\n    tl.store(Y + at, x + 0 * tl.sum(x), at < n)")

    [finding] = job.findings
    assert (job.verdict, finding.kind, errors(job)) == ("pass", "uninitialized", [])
    assert finding.location.source == "x = tl.load(X + at, at < n)"


UNUSED = "tl.load(\n        X + n + 5,\n    )\n    tl.store(Y, tl.load(X))"
USED = "tl.store(Y, tl.load(X + n))"


@pytest.mark.parametrize(
    ("body", "severities"),
    [(UNUSED, ["warning"]), (USED, ["error"]), (f"{UNUSED}\n    {USED}", ["warning", "error"])],
    ids=["unused", "used", "used after unused"],
)
def test_a_load_that_the_compiler_drops_is_a_warning_and_hides_nothing(lab, body, severities):
    job = check(lab, body)

    assert [finding.severity for finding in job.checks[0].findings] == severities, told(job)


def test_a_tensor_ends_where_its_storage_does(lab):
    source = LAUNCHER.format("tl.store(Y + at, 0.0, at < n)")
    source = source.replace("    kernel[", "    y.untyped_storage().resize_(16)\n    kernel[")

    job = lab.check(written(source, "copy"), op=OP, cases=[{"shape": [10]}], modes=["bounds"])

    [finding] = job.findings
    assert (finding.access.offset, "resized" in finding.hint) == (4, True), told(job)
