import ast

import pytest

from benchmarks.mutation import edits, results

SOURCE = """\
def kernel(X, Y, x_stride, y_stride, n, B: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    at = tl.arange(0, B)
    x = tl.load(
        X + row * x_stride + at,
        mask=at < n,  # é
        other=0.0,
    ).to(tl.float32)
    if n > 99:
        x = tl.sum(x[:, None], 1)
    tl.store(Y + row * y_stride + at, x.to(tl.float16), at < n)
"""
EVERY_LINE = range(1, 12)


def made(lines):
    return list(edits.edits_of("kernel.py", SOURCE, lines))


@pytest.mark.parametrize(
    ("kind", "line", "expected"),
    [
        ("mask", 6, {"tl.load(X + row * x_stride + at)"}),
        ("comparison", 6, {"at <= n"}),
        ("stride", 6, {"y_stride", "1"}),
        ("axis", 10, {"0", "(x)[None, :]"}),
        ("cast", 6, {"tl.load(X + row * x_stride + at, mask=at < n, other=0.0)"}),
        ("cast", 2, set()),
        ("cast", 11, set()),
        ("off_by_one", 6, {"(n) - 1"}),
    ],
)
def test_a_line_that_runs_gets_these_edits(kind, line, expected):
    assert {edit.new for edit in made([line]) if edit.kind == kind} == expected


def test_an_edit_changes_its_statement_and_moves_no_line():
    before = SOURCE.splitlines()
    for edit in made(EVERY_LINE):
        after = edit.applied(SOURCE)
        pairs = enumerate(zip(before, after.splitlines(), strict=True), 1)

        assert ast.dump(ast.parse(after)) != ast.dump(ast.parse(SOURCE))
        assert {number for number, (old, new) in pairs if old != new} <= set(edit.lines)


def test_the_order_is_seeded_and_starts_with_every_kind():
    order = edits.in_order(made(EVERY_LINE), "0")

    assert {edit.kind for edit in order[:6]} == set(edits.KINDS)
    assert order == edits.in_order(made(EVERY_LINE)[::-1], "0")
    assert order != edits.in_order(made(EVERY_LINE), "1")


def test_only_a_labelled_survivor_of_both_tests_is_harmless():
    names = ("id", "caught", "at_line", "plain_caught")
    ends = [("a", 1, 1, 0), ("b", 1, 0, 1), ("c", 0, 0, 0), ("d", 0, 0, 0), ("e", 0, 0, 1)]
    rows = [dict(zip(names, end, strict=True), kind="mask", kernel="x.y") for end in ends]

    *_, total = results.table(rows, harmless={"a", "d", "e"})

    assert total == "| all | 5 | 4 | 2 (50%) | 1 (25%) | 2 (50%) |"
