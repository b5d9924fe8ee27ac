"""The oracle makes no rerun twice, and may stop early, without changing its answer."""

import pytest
import torch

from kvet_workers.harness.numerics import oracle
from kvet_workers.harness.numerics.oracle import Oracle, ReferenceCall
from kvet_workers.harness.numerics.proof import Strength
from tests.harness.numerics.calls import OUTPUT, built_in, norm


def test_the_same_results_get_the_same_answer():
    judge, results = norm(built_in, (4, 64), torch.float16, 0)
    near = {OUTPUT: results[OUTPUT] * 1.01}

    [first], [second] = judge.misses(near), judge.misses(near)

    assert torch.equal(first.allowance, second.allowance)


def counted(judge):
    runs, reference = [], judge.call.reference
    judge.call.reference = lambda *tensors: runs.append(None) or reference(*tensors)
    return runs


def test_known_noise_is_not_measured_again_and_gives_a_fresh_oracle_s_allowance():
    (used, results), (fresh, _) = (norm(built_in, (4, 64), torch.float16, 0) for _ in range(2))
    runs, far = counted(used), {OUTPUT: results[OUTPUT] * 2}
    [narrow] = used.misses({OUTPUT: results[OUTPUT] * 1.008})
    assert len(runs) == 1 + oracle.CONFIRMING_RUNS

    [again], [first] = used.misses(far), fresh.misses(far)

    assert len(runs) == 1 + oracle.CONFIRMING_RUNS
    assert torch.equal(again.allowance, first.allowance)
    assert not torch.equal(again.allowance, narrow.allowance)


@pytest.mark.parametrize("factor", [1.002, 1.003, 1.008, 2])
def test_a_result_may_pass_early_and_gets_the_same_verdict(factor, monkeypatch):
    (early, results), (full, _) = (norm(built_in, (4, 64), torch.float16, 0) for _ in range(2))
    off = {OUTPUT: results[OUTPUT].double() * factor}
    early_runs, full_runs = counted(early), counted(full)

    found = early.misses(off)
    monkeypatch.setattr(oracle, "EARLY_RUNS", ())
    expected = full.misses(off)

    assert [m.allowance.tolist() for m in found] == [m.allowance.tolist() for m in expected]
    assert early.proofs == full.proofs
    assert len(early_runs) <= len(full_runs)
    assert factor > 1.002 or len(early_runs) < len(full_runs)


def test_an_early_pass_does_not_hide_that_zeros_would_pass():
    x = torch.ones(64, dtype=torch.float16)
    call = ReferenceCall(lambda x: ((x + 500.5) - 500.5,), {"x": x}, {0: OUTPUT}, {}, [], x.dtype)
    judge = Oracle(call)

    assert not judge.misses({OUTPUT: x * 0.9})
    assert judge.proofs[OUTPUT].strength == Strength.HIDDEN
