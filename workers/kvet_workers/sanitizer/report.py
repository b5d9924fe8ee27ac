"""Reads compute-sanitizer's report into findings."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import PurePosixPath

from kvet_schemas import cuda_source
from kvet_schemas.findings import Finding, Kind, Location, Severity
from kvet_workers.protocol import Held, Launching
from kvet_workers.sanitizer.frames import Frame, frame_in

PREFIX = "========="
BANNER = f"{PREFIX} COMPUTE-SANITIZER"
SUMMARY = " SUMMARY: "  # in its last line

_KINDS: list[tuple[str, Kind]] = [
    (r"is misaligned|Misaligned", "misaligned"),
    (r"^Invalid .*(read|write|atomic|access)|Out.of.(range|bounds)", "out_of_bounds"),
    (r"Race reported|hazard detected", "race"),
    (r"^(Uninitialized|Host API .*uninitialized)", "uninitialized"),
    (r"^Barrier error|^Warp error", "bad_barrier"),
]
# About the tool or the process as a whole, not about a kernel.
_FRAMING = re.compile(
    r"COMPUTE-SANITIZER|(ERROR|RACECHECK|LEAK) SUMMARY|Target application|Program hit"
    r"|Error: process didn't terminate|Error: Target application|Error: No attachable"
)
_TOOL_FAILURE = re.compile(
    r"Internal Sanitizer Error|Device not supported|Unable to|not supported|Failed to initialize",
    re.IGNORECASE,
)


def report_in(output: str) -> str:
    """The sanitizer's own lines among all that a process printed."""
    lines = (line.partition(PREFIX) for line in output.splitlines())
    return "\n".join(PREFIX + rest for _, found, rest in lines if found and rest[:1] in ("", " "))


def remark_in(output: str) -> str:
    """The last line of the tool or of its program that is not part of every report."""
    lines = (line.removeprefix(PREFIX).strip() for line in reversed(output.splitlines()))
    return next((line[:300] for line in lines if line and not _FRAMING.match(line)), "")


def tool_failure(report: str) -> str | None:
    """Why the sanitizer could not do its work, if it says so."""
    return next((record[0] for record in _records(report) if _TOOL_FAILURE.search(record[0])), None)


def findings(
    report: str,
    mode: str,
    files: Mapping[str, str],
    launches: Mapping[str, Launching],
    memory: Sequence[Held] = (),
) -> list[Finding]:
    """One for each kind of error at each line, however many threads made it."""
    found: dict[tuple[object, ...], Finding] = {}
    for record in _records(report):
        if _FRAMING.match(record[0]) or _TOOL_FAILURE.search(record[0]):
            continue
        text = "\n".join(record)
        frames = list(filter(None, map(frame_in, record)))
        # What the parser does not know still fails the check, if it points into a kernel.
        kind = next((kind for pattern, kind in _KINDS if re.search(pattern, text)), None)
        if not kind and not frames:
            continue
        functions = [frame.function for frame in frames]  # innermost first
        kernel = next(filter(launches.__contains__, functions), functions[0] if frames else "")
        launch = launches.get(kernel) or _in_sources(functions, files)
        definition = launch.definition if launch else None
        location = next(
            filter(None, (_located(frame, files, definition) for frame in frames)), None
        )
        severity: Severity = "warning" if record[0].startswith(("Warning", "WARN")) else "error"
        finding = Finding(
            kind=kind or "crash",
            severity=severity,
            mode=mode,
            message=_message(record),
            location=location or definition,
            launch=launch.site if launch else None,
            native_kernel=definition if launch and launch.manages_shared_memory else None,
        )
        tensor = _tensor_of(text, memory)
        if mode != "memcheck" and _is_a_library_s(finding, tensor, files, launches):
            continue
        if tensor:
            finding.message, finding.argument = (
                f"{finding.message}. That is {tensor.name}",
                tensor.argument,
            )
        if launch and not launch.manages_shared_memory:
            _point_to_the_compiler(finding)
        found.setdefault(
            (finding.kind, finding.severity, kernel, location and location.line), finding
        )
    return list(found.values())


def _point_to_the_compiler(finding: Finding) -> None:
    cause = "Triton's compiler, not this kernel, decides how shared memory is used."
    if finding.kind == "race":
        finding.severity, finding.hint = "warning", cause
    elif "__shared__" in finding.message:
        finding.hint = (
            f"{cause} Unless `tl.gather` gets a bad index here, try another version of Triton, "
            "or another `num_stages` or `num_warps`."
        )


def _is_a_library_s(
    finding: Finding,
    tensor: Held | None,
    files: Mapping[str, str],
    launches: Mapping[str, Launching],
) -> bool:
    """The tools also watch what PyTorch runs, where they miss some writes and some barriers."""
    if finding.kind == "uninitialized" and tensor:
        return not tensor.is_fresh
    knows_its_kernels = any(launch.manages_shared_memory for launch in launches.values())
    knows_its_kernels |= any(any(cuda_source.kernels_in(text)) for text in files.values())
    return knows_its_kernels and not (finding.location or finding.launch)


def _in_sources(functions: list[str], files: Mapping[str, str]) -> Launching | None:
    """A kernel in CUDA C++, whose launch the process could not announce."""
    names = set(map(cuda_source.short_name, functions)) - {""}
    kernels = [
        (kernel, _line(files, file, line))
        for file, text in files.items()
        for kernel, line in cuda_source.kernels_in(text)
    ]
    named = (kernel for kernel in kernels if kernel[0] in names)
    # racecheck names only the `__device__` function that an access lies in.
    calling = (kernel for kernel in kernels if _calls(files, kernel[1], names))
    for name, definition in chain(named, calling):
        sites = (
            _line(files, file, launch.line)
            for file, text in files.items()
            for launch in cuda_source.launches_in(text)
            if launch.kernel == name
        )
        site = next(sites, None)
        return Launching(name=name, definition=definition, site=site, manages_shared_memory=True)
    return None


def _calls(files: Mapping[str, str], kernel: Location, functions: set[str]) -> bool:
    below = "\n".join(files[kernel.file].splitlines()[kernel.line :])
    return bool(functions & {*re.findall(r"(\w+)\s*[<(]", below.partition("__global__")[0])})


def _tensor_of(record: str, memory: Sequence[Held]) -> Held | None:
    """The one that an access has just left, or else that holds its address."""
    said = re.search(r"allocation at (0x[0-9a-f]+)", record) or re.search(
        r"(?:Address|Access to) (0x[0-9a-f]+)", record
    )
    address = int(said[1], 16) if said else -1
    return next((t for t in reversed(memory) if t.start <= address < t.start + t.size), None)


def _records(report: str) -> list[list[str]]:
    records: list[list[str]] = []
    for line in report.splitlines():
        text = line.removeprefix(PREFIX)
        if text.startswith("  ") and records:
            records[-1].append(text.strip())
        elif text.strip():
            records.append([text.strip()])
    return records


def _message(record: list[str]) -> str:
    told = [line for line in record[:6] if not re.match(r"Saved host|(Host|Device) Frame", line)]
    text = re.sub(r"^(Error|Warning|ERROR|WARN): |\+0x[0-9a-f]+", "", " ".join(told))
    return re.sub(r" in /\S*/", " in ", text)[:1000]


def _located(
    frame: Frame, files: Mapping[str, str], definition: Location | None
) -> Location | None:
    """The report gives only a file's last name, and from a cached binary perhaps an old one."""
    if not frame.file:
        return None
    name, line = PurePosixPath(frame.file).name, frame.line
    named = [file for file in files if PurePosixPath(file).name == name]
    if definition and PurePosixPath(definition.file).name == name:
        named = [definition.file]
    return _line(files, named[0], line) if named else None


def _line(files: Mapping[str, str], file: str, line: int) -> Location:
    lines = files.get(file, "").splitlines()
    source = lines[line - 1].strip()[:300] if 0 < line <= len(lines) else ""
    return Location(file=file, line=line, source=source)
