"""A job with what a report needs beside it, and its findings in plain words."""

import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kvet_schemas.findings import Finding, Location
from kvet_schemas.jobs import Job
from kvet_schemas.modes import MODES

# Control characters, those that reorder or break a line, and those that XML cannot hold.
_CAUSED = {"sure": "caused at", "likely": "likely caused at", "possible": "possibly caused at"}
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class Annotation(NamedTuple):
    path: str | None  # from the top of the repository; None if the job sent no file
    line: int
    level: Literal["error", "warning"]
    title: str
    message: str


@dataclass
class Result:
    job: Job
    folder: str = ""  # where the paths of the job's files start, from the top of the repository
    url: str | None = None  # of the job's page
    command: str | None = None  # that repeats it
    remark: str | None = None  # what sets it apart from another job of the same kernel
    on_base: Collection[int] = ()  # the places in `job.findings` of those that the base has too
    excused: bool = False  # whether those do not count
    guess: str | None = None  # says so, if nobody named its op

    @property
    def name(self) -> str:
        return self.job.origin.kernel or self.job.entry

    @property
    def state(self) -> str:
        return self.job.verdict or self.job.status

    @property
    def ran_on(self) -> str | None:
        if (found := self.job.environment) is None:
            return None
        if found.device == "cuda":
            return found.card
        interpreted = any(check.engine == "interpreter" for check in self.job.checks)
        return "Triton's interpreter, not a GPU" if interpreted else "a CPU, not a GPU"

    def path(self, file: str) -> str | None:
        """Of a sent file, in the repository."""
        sent = file in self.job.request.subject.files
        return posixpath.normpath(posixpath.join(self.folder, file)) if sent else None

    def where(self, place: Location) -> str:
        return f"{self.path(place.file) or place.file}:{place.line}"

    def label(self, index: int) -> str:
        finding = self.job.findings[index]
        label = f"{'waived' if finding.waiver else finding.severity}: {finding.kind}"
        return f"{label} (the base has it too)" if index in self.on_base else label

    def explain(self, finding: Finding) -> str:
        return printable("\n".join(self._lines(finding)))

    def annotations(self) -> Iterator[Annotation]:
        """One for each finding: at its line, or else at its launch, or else at the entry."""
        for index, finding in enumerate(self.job.findings):
            places = filter(None, (finding.location, finding.seen_at, finding.launch))
            place = next((p for p in places if self.path(p.file)), None) or self._entry()
            counts = finding.severity == "error" and not (self.excused and index in self.on_base)
            yield Annotation(
                self.path(place.file),
                max(place.line, 1),
                "error" if counts else "warning",
                printable(f"{self.label(index)} in {self.name}"),
                self.explain(finding),
            )

    def _entry(self) -> Location:
        subject = self.job.request.subject
        file, _, name = subject.entry.rpartition(":")
        text = subject.files.get(file, "")
        found = re.search(rf"^(def |class )?{re.escape(name.split('.')[0])}\b", text, re.MULTILINE)
        return Location(file=file, line=text.count("\n", 0, found.start()) + 1 if found else 1)

    def _lines(self, finding: Finding) -> Iterator[str]:
        yield finding.message
        for label, place in places(finding):
            yield f"{label} {self.where(place)}"
            yield from [f"    {place.source}"] if place.source else []
        yield from [f"why this line: {finding.evidence}"] if finding.evidence else []
        if finding.case and depends_on_its_case(finding):
            yield f"smallest case: {finding.case.id}"
        yield from (f"what matters: {condition}" for condition in finding.conditions)
        yield from [f"hint: {finding.hint}"] if finding.hint else []
        yield from [f"waived because: {finding.waiver}"] if finding.waiver else []
        yield f"found by: {finding.mode}"


def missing_tools(job: Job) -> list[str]:
    """The sanitizers that a passing job wanted and went without, with the reason."""
    wanted = [check for check in job.checks if check.mode in MODES and MODES[check.mode].tool]
    ran = {check.mode for check in wanted if check.outcome != "skipped"}
    reasons = {check.mode: check.reason for check in wanted if check.mode not in ran}
    return [
        f"Passed without {', '.join(mode for mode in reasons if reasons[mode] == reason)}: {reason}"
        for reason in dict.fromkeys(reasons.values())
        if job.verdict == "pass"
    ]


def depends_on_its_case(finding: Finding) -> bool:
    is_general = finding.kind in ("bad_candidate", "not_traceable", "weak_problem")
    return not is_general and finding.mode != "load"


def places(finding: Finding) -> list[tuple[str, Location]]:
    """Its lines, each with the words that lead up to it."""
    first = _CAUSED[finding.certainty] if finding.certainty else "at"
    named = {first: finding.location, "seen at": finding.seen_at, "launched at": finding.launch}
    if finding.launch == finding.location:
        del named["launched at"]
    return [(label, place) for label, place in named.items() if place]


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("?", text)


def clipped(text: str, most_bytes: int) -> str:
    data = text.encode()
    return (
        text if len(data) <= most_bytes else data[: most_bytes - 3].decode(errors="ignore") + "..."
    )


def is_gap(note: str) -> bool:
    """Whether a check's note tells of something that it left out, or that spoilt it."""
    return note.startswith(("not ", "forward only", "judged at", "the card", "other proc"))
