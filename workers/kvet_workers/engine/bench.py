"""One timed check: the candidate's samples, interleaved with its baseline's."""

from kvet_schemas.jobs import Timing
from kvet_schemas.requests import JobRequest
from kvet_workers.commands import RunCheck
from kvet_workers.engine import timing
from kvet_workers.engine.executor import LoadedCandidate
from kvet_workers.protocol import Result, Samples

# Each goes first as often as second, so a drifting clock favours neither.
_TURNS = "bccbbccb"


def measure(
    request: JobRequest,
    command: RunCheck,
    candidate: LoadedCandidate,
    baseline: LoadedCandidate | None,
) -> tuple[Result, list[Timing]]:
    """The baseline has a process of its own: it registers the same op names as the candidate."""
    result = candidate.run(command)
    samples: list[Samples] = result.samples if result.completed else []  # or they are refused
    if not samples or baseline is None:  # `profile` takes none
        return result, timing.timings(samples)
    interpreted = any(sample.clock == "interpreter" for sample in samples)
    trouble = "it ran in the interpreter" if interpreted else _trouble(baseline.run(command))
    if trouble:
        told = f"not compared with the baseline: {trouble}"
        result.notes.append(told)
        result.skipped = told if request.fail_on_regression else None
        return result, timing.timings(samples)
    samples = []  # those so far lay apart, around the baseline's compilation
    for turn in _TURNS:
        more = (baseline if turn == "b" else candidate).run(command)
        if not more.completed:
            return (more if turn == "c" else Result(skipped=f"the baseline: {_trouble(more)}")), []
        for sample in more.samples:
            if turn == "b" and sample.subject == "candidate":
                sample.subject = "baseline"
            samples.append(sample)
    timings = timing.timings(samples)
    result.findings += timing.regressions(request, timings)
    return result, timings


def _trouble(result: Result) -> str | None:
    if result.completed:
        return None
    cause = result.error or result.skipped or result.bad_input or result.findings[-1].message
    return f"it cannot be timed: {cause}"
