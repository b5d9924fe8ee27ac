"""Forward and backward as two CUDA graphs."""

import dataclasses
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from kvet_workers.harness.candidate.call import OpFunction
from kvet_workers.harness.trial import Run, Trial

TRACER = "CUDA graph recording"


class Graphs:
    """Each of `runs` is called once in each graph. Its `results` then show the latest replay's."""

    def __init__(self, trial: Trial, function: OpFunction, runs: Sequence[Run]) -> None:
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            # Compiling and autotuning cannot be recorded, so they happen here.
            warm = trial.run(function)
        for run in runs:
            trial.add_incoming(run, {index: warm.outputs[index] for index in warm.incoming})
        self.forward = torch.cuda.CUDAGraph()
        self.backward = torch.cuda.CUDAGraph() if warm.incoming else None
        with _no_collection(), trial.blaming(TRACER):
            with torch.cuda.graph(self.forward, stream=stream), trial.autocast():
                returned = [function(*run.given.values()) for run in runs]
            for run, outputs in zip(runs, returned, strict=True):
                run.outputs = trial.expectation.accept(outputs)
                run.results = {
                    trial.expectation.keys[i]: t.detach() for i, t in run.outputs.items()
                }
            if self.backward:
                with torch.cuda.graph(self.backward, self.forward.pool(), stream=stream):
                    gradients = [trial.gradients(run, retain=True) for run in runs]
                for run, kept in zip(runs, gradients, strict=True):
                    trial.keep_gradients(run, kept)

    def replay(self, run: Run) -> Run:
        """Both graphs. Returns `run` with copies of its results, taken as each graph ends."""
        return self.replay_all([run])[0]

    def replay_all(self, runs: Sequence[Run]) -> list[Run]:
        copies = [dataclasses.replace(run, results={}, oracle=None) for run in runs]
        for graph, role in ((self.forward, "output"), (self.backward, "gradient")):
            if graph:
                graph.replay()
            for run, copy in zip(runs, copies, strict=True):
                copy.results |= {k: t.clone() for k, t in run.results.items() if k.role == role}
        return copies


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing an earlier graph in the middle of a recording ruins the recording."""
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
