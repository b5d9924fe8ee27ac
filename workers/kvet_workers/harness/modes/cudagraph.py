"""Record a CUDA graph, then replay on new values."""

from kvet_workers.harness.faults import Fault
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.modes import traceability
from kvet_workers.harness.modes.graphs import TRACER, Graphs
from kvet_workers.harness.native import streams
from kvet_workers.harness.numerics.mismatch import describe
from kvet_workers.harness.trial import Trial


def run(trial: Trial) -> None:
    if trial.subject.native.is_present:
        streams.check(trial)
    observer, static = Observer(), trial.prepare()
    with traceability.recording(trial, trial.run(observer=observer), observer):
        graphs = Graphs(trial, trial.function, [static])
    fresh = trial.prepare(variant=1)
    trial.add_incoming(fresh, static.given_incoming)
    static.inputs, static.incoming = fresh.inputs, fresh.incoming
    tensors.overwrite(static.given, fresh.inputs)
    tensors.overwrite(static.given_incoming, fresh.incoming)
    with trial.blaming(TRACER):
        replayed = graphs.replay(static)
    if misses := trial.misses(replayed):
        raise _escaped(describe(misses, " when the graph is replayed on new values"))


def _escaped(fault: Fault) -> Fault:
    fault.hint = (
        "Some work escaped the recording. Launch on the current stream, not the default one, "
        "and keep no values on the host."
    )
    return fault
