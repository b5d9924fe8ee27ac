"""Judges a run's numbers at the right precision, and records how much that proves."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kvet_workers.harness.faults import Fault, Rejected, Skip
from kvet_workers.harness.hooks.products import Products
from kvet_workers.harness.inputs.function import at
from kvet_workers.harness.numerics import overflow, own_results
from kvet_workers.harness.numerics.oracle import Key, Miss, Oracle, Results
from kvet_workers.harness.numerics.proof import Proof, Strength
from kvet_workers.harness.numerics.random_oracle import RandomOracle
from kvet_workers.harness.numerics.rounding import TF32_ROUNDOFF
from kvet_workers.harness.problems import oracles
from kvet_workers.harness.problems.subject import Solution

if TYPE_CHECKING:
    from kvet_workers.harness.trial import Run, Trial

_KEPT_ELEMENTS = 2**22  # of a case whose oracle outlives its check
_UNJUDGED = {
    Strength.VOID: "the reference gives only NaN for it",
    Strength.HIDDEN: "the reference is not zero, yet moves so far under rounding that zeros pass",
}
_TF32_HINT = (
    "This `tl.dot` cuts its float32 factors to tf32's 10 bits, though `tf32 = false`. "
    'Pass `input_precision="ieee"`, or "tf32x3".'
)


@dataclass
class Accuracy:
    proof: Proof
    pytorch_error: float | None = None

    def fields(self, key: Key) -> dict[str, Any]:
        return {
            "tensor": str(key),
            "judged": self.proof.strength == Strength.FULL,
            "reason": self.proof.reason or _UNJUDGED.get(self.proof.strength),
            "error": self.proof.error,
            "pytorch_error": self.pytorch_error,
        }


def misses(trial: Trial, run: Run, got: Results) -> list[Miss]:
    run.oracle = run.oracle or _oracle_for(trial, run)
    if not trial.assignment.op.reference:
        return own_results.misses(trial, run.oracle, got)
    found = [] if _passes_in_tf32(trial, run, run.oracle, got) else run.oracle.misses(got)
    if found and (settled := _settled(trial, run.oracle, got)):
        got = got | settled
        found = run.oracle.misses(got)
    if found and run.oracle.roundoff < TF32_ROUNDOFF:
        found = _allowing_for_tf32(trial, run, run.oracle, got, found)
    is_plain = type(run.oracle) is Oracle
    if found and is_plain and overflow.explains(run.oracle, found, trial.autocast()):
        raise Skip(overflow.REASON)
    if not found:
        _record(trial, run.oracle.proofs, got)
        if run.oracle.caveat:
            trial.record.note(run.oracle.caveat)
    return found


def measure(trial: Trial, run: Run) -> None:
    """For a right run: how accurate plain PyTorch is on it, and whether tf32 had a part."""
    assert run.oracle
    given = filter(None, [*trial.case.inputs.values(), trial.case.grad])
    if trial.heavy or trial.expectation.is_random or any(t.values != "normal" for t in given):
        return
    if _may_use_tf32(trial):
        _note_tf32(trial)
    with suppress(Skip):  # not every op of PyTorch's takes every dtype
        accuracy = trial.record.accuracy
        keys = [key for key, found in accuracy.items() if found.proof.error is not None]
        for key, error in run.oracle.pytorch_errors(keys, trial.autocast()).items():
            accuracy[key].pytorch_error = error


def _oracle_for(trial: Trial, run: Run) -> Oracle:
    """A case's checks come one after another, and each begins with the same call."""
    call = trial.expectation.reference_call(run.inputs, {**run.incoming}, [*run.trained])
    if isinstance(trial.subject, Solution):
        return oracles.oracle_for(trial.subject, trial, call, run.seed - trial.assignment.seed)
    if trial.expectation.is_random:
        return RandomOracle(call)
    if not trial.assignment.op.reference:  # its calls belong to this check
        return Oracle(call)
    subject, asked = trial.subject, (trial.case, trial.arguments.constants)
    if subject.oracle and subject.oracle[0] == asked:
        first = subject.oracle[1]
        return first if first.call.is_like(call) else Oracle(call)
    oracle = Oracle(call)
    subject.oracle = (asked, oracle) if trial.case.elements <= _KEPT_ELEMENTS else None
    return oracle


def _settled(trial: Trial, oracle: Oracle, got: Results) -> Results:
    """The results that the reference leaves partly open, with its own values in that part."""
    if trial.heavy or trial.expectation.is_random:
        return {}
    settled = {}
    for key, is_open in oracle.open_elements.items():
        if key in got:
            settled[key] = oracle.exact[key].to(got[key]).where(is_open, got[key])
            trial.record.note(
                f"not judged: the part of {key} that depends on a scatter in which the reference "
                "writes different values to one element. Draw its indices with `unique`"
            )
    return settled


def _passes_in_tf32(trial: Trial, run: Run, oracle: Oracle, got: Results) -> bool:
    """It would get that allowance in the end, but only after dozens of the reference's reruns."""
    is_plain = type(oracle) is Oracle and not trial.heavy
    if not (is_plain and _may_use_tf32(trial) and oracle.roundoff < TF32_ROUNDOFF):
        return False
    if not oracle.needs_reruns(got) or not _multiplies_coarsely(trial):
        return False
    coarser = oracle.coarser(TF32_ROUNDOFF)
    if coarser.misses(got):
        return False
    weak = (key for key, proof in coarser.proofs.items() if proof.strength != Strength.FULL)
    if any(oracle.exact[key].any() for key in weak):  # float32's precision may prove more
        return False
    _judge_by(trial, run, coarser)
    return True


def _allowing_for_tf32(
    trial: Trial, run: Run, oracle: Oracle, got: Results, found: list[Miss]
) -> list[Miss]:
    """A reference need not have a product where a kernel does, as in a chunked scan."""
    if not _multiplies_coarsely(trial):
        return found
    coarser = oracle.coarser(TF32_ROUNDOFF)
    left = coarser.misses(got)
    if not trial.assignment.tf32:
        for miss in [] if left else found:
            miss.location, *others = _products(trial).in_tf32
            also = f" So do those at {', '.join(map(str, others))}." if others else ""
            miss.hint = _TF32_HINT + also
        return left or found
    # The interpreter's products are exact, so there only which tensors are wrong can be at stake.
    if left and trial.device == "cpu":
        return [miss for miss in found if miss.key in {other.key for other in left}] or left
    _judge_by(trial, run, coarser)
    return left


def _may_use_tf32(trial: Trial) -> bool:
    """As far as can be told without another call."""
    is_allowed = trial.assignment.tf32 and trial.case.dtype == "float32"
    return is_allowed and trial.record.launches.name_a_product


def _multiplies_coarsely(trial: Trial) -> bool:
    products = _products(trial)
    # A case in float16 has its own roundoff.
    in_half = products.in_half and trial.case.dtype == "float32" and trial.assignment.tf32
    return bool(products.in_tf32) or in_half


def _judge_by(trial: Trial, run: Run, coarser: Oracle) -> None:
    run.oracle = coarser
    trial.record.note("judged at the precision of tf32, in which its kernels multiply")


def _note_tf32(trial: Trial) -> None:
    if place := next(iter(_products(trial).in_tf32), None):
        trial.record.note(
            f"not true float32: the `tl.dot` at {place} multiplies in tf32, "
            "which `tf32 = false` would forbid"
        )


def _products(trial: Trial) -> Products:
    """The interpreter has seen them already. On a GPU it takes one more call."""
    products = trial.record.products
    if trial.device == "cuda" and not products.were_compiled:
        with products.compiled(), suppress(Fault, Skip):
            trial.run()
    return products


def _record(trial: Trial, proofs: dict[Key, Proof], got: Results) -> None:
    outputs = [proof for key, proof in proofs.items() if key.role == "output"]
    if outputs and all(proof.strength == Strength.VOID for proof in outputs):
        raise Rejected(
            f"the reference gives nothing but NaN{at(trial.subject.reference.place)}. "
            "So does a mean of nothing, or an input function's `torch.empty`"
        )
    is_empty = not any(tensor.numel() for key, tensor in got.items() if key.role == "output")
    if is_empty:
        empty = Proof(Strength.VOID, reason="the reference gives no elements")
        proofs = {key: empty for key in got if key.role == "output"}
    for key, proof in proofs.items():
        known = trial.record.accuracy.get(key)
        if known is None or known.proof.strength < proof.strength:
            trial.record.accuracy[key] = Accuracy(proof)
        if is_empty or known:
            continue
        if proof.strength == Strength.VOID:
            trial.record.note(f"not judged: {key}, for which the reference gives only NaN")
        elif proof.strength != Strength.FULL:
            trial.record.note(f"proves little about {key}: zeros would pass")
