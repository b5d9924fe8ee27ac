import pytest

from kvet_schemas.builtin_ops import builtin_op
from kvet_schemas.cases import Case, complete
from kvet_workers.commands import Assignment, RunCheck
from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.costs import arithmetic
from kvet_workers.harness.trial import Trial
from kvet_workers.protocol import plain_case, plain_op


@pytest.mark.parametrize(
    ("name", "fields", "forward"),
    [
        ("matmul", {"dims": {"M": 3, "K": 5, "N": 7}}, 2 * 3 * 5 * 7),
        ("rmsnorm", {"shape": [3, 5]}, 0),
    ],
)
def test_the_reference_s_products_are_counted_for_each_phase(name, fields, forward):
    op = builtin_op(name)
    case = plain_case(op, complete(op, Case(dtype="float32", **fields)))
    subject = Subject(Assignment(plain_op(op), op.reference, case, "cpu"), None)
    subject.load()
    trial = Trial(subject, RunCheck("bench", case, case))

    counted = arithmetic.operations_of(trial, trial.function)

    assert counted == {"forward": forward, "backward": 2 * forward}
