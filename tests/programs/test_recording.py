"""Writing recorded calls into a kvet.toml that a person also edits."""

import tomllib

import pytest

from kvet import project
from kvet.programs import recording
from kvet.programs.journal import Called, Journal, Target, Wrote
from kvet_schemas.trees import SourceError


@pytest.fixture
def record(tmp_path):
    def record(*shapes, name="op", file=None, mutates=()):
        journal = Journal(tmp_path / "journal")
        target = Target(file=file or str(tmp_path / "src/k.py"), module="lib.k", name=name)
        for shape in shapes:
            call = {"x": {"shape": shape, "dtype": "float32"}, "dims": {"tuple": [1, 2.5]}}
            journal.calls.append(Called(target=target, call=call))
        journal.writes.append(
            Wrote(event="writes", target=target, mutates=mutates, overwrites_grad=bool(mutates))
        )
        return recording.record(journal, tmp_path / "kvet.toml")

    return record


def test_a_rerun_adds_only_what_is_new_and_keeps_a_person_s_edits(record, tmp_path):
    path = tmp_path / "kvet.toml"
    record([2, 3], [2, 3])
    record([4], name="other")
    edited = path.read_text().replace('reference = "none"', 'reference = "r.py:f"  # mine', 1)
    path.write_bytes(saved := edited.replace("\n", "\r\n").encode())

    assert record([2, 3])[-1].startswith("Recorded 0 new calls of 1 op")
    assert path.read_bytes() == saved

    record([2, 3], [5, 3], mutates=["x"])
    found = project.nearest(None, path)[0]

    assert (found.mistakes, found.ops["op"].mutates) == ([], ["x"])
    assert [call["x"].shape for call in found.ops["op"].calls] == [[2, 3], [5, 3]]
    assert (found.kernels["op"].overwrites_grad, len(found.ops["other"].calls)) == (True, 1)
    assert b'"r.py:f"  # mine\r\n' in path.read_bytes()


def test_the_smallest_calls_are_kept_up_to_a_limit(record, tmp_path):
    record(*([rows, 8] for rows in range(40, 0, -1)))

    kept = tomllib.loads((tmp_path / "kvet.toml").read_text())["ops"]["op"]["inputs"]

    assert [call["x"]["shape"][0] for call in kept] == list(range(2, 2 + recording.KEPT_CALLS))


def test_names_that_are_taken_and_kernels_that_are_described_are_left_alone(record, tmp_path):
    (tmp_path / "kvet.toml").write_text('[kernels.mine]\nentry = "src/k.py:op"\nop = "softmax"\n')

    assert "describes `op` already" in record([2])[0]
    record([2], name="softmax", file="/venv/site-packages/lib/k.py")

    assert project.nearest(None, tmp_path / "kvet.toml")[0].entries == {
        "mine": "src/k.py:op",
        "k_softmax": "lib.k:softmax",
    }


def test_a_file_that_cannot_take_more_tables_is_left_as_it_is(record, tmp_path):
    (tmp_path / "kvet.toml").write_text("kernels = {}\n")

    with pytest.raises(SourceError, match="is left as it is"):
        record([2])

    assert (tmp_path / "kvet.toml").read_text() == "kernels = {}\n"
