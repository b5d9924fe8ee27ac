"""One call's oracle serves the next check, and no other call."""

from types import SimpleNamespace

import torch

from kvet_workers.harness import judging
from kvet_workers.harness.numerics.oracle import Key, ReferenceCall
from kvet_workers.harness.trial import Run

X, DY = torch.arange(4.0), torch.ones(4)


def oracle_for(subject, x=X, dy=DY, case="first", constants=()):
    def reference_call(inputs, incoming, trained):
        return ReferenceCall(abs, inputs, {0: Key("output", "y")}, incoming, trained, torch.float32)

    trial = SimpleNamespace(
        subject=subject,
        assignment=SimpleNamespace(op=SimpleNamespace(reference="torch:abs")),
        case=SimpleNamespace(id=case, elements=4),
        arguments=SimpleNamespace(constants=constants),
        expectation=SimpleNamespace(reference_call=reference_call, is_random=False),
    )
    return judging._oracle_for(trial, Run(0, {"x": x.clone()}, {}, incoming={0: dy.clone()}))


def test_only_the_same_call_of_the_same_case_gets_the_kept_oracle():
    subject = SimpleNamespace(oracle=None)
    first = oracle_for(subject)

    assert oracle_for(subject, x=X + 1) is not first
    assert oracle_for(subject, x=X.view(torch.int32)) is not first
    assert oracle_for(subject, dy=-DY) is not first
    assert oracle_for(subject) is first
    assert oracle_for(subject, constants=["eps=1"]) is not first
    assert oracle_for(subject) is not oracle_for(subject, case="second")
