"""Why a candidate's phases take as long as they do, as every report words it."""

from collections.abc import Iterable, Iterator

from kvet_schemas.jobs import LaunchCost, Timing

HEADERS = ("launch", "time", "programs", "registers", "spills", "shared KiB", "occupancy")


def cells(launch: LaunchCost) -> list[str]:
    return [
        launch.name,
        f"{launch.share:.0%}",
        f"{launch.programs:,}",
        str(launch.registers),
        str(launch.spills),
        f"{launch.shared_bytes / 1024:.1f}",
        "-" if launch.occupancy is None else f"{launch.occupancy:.0%}",
    ]


def own(timings: Iterable[Timing]) -> Iterator[Timing]:
    """The candidate's, forward first."""
    ordered = sorted(timings, key=lambda timing: timing.phase != "forward")
    return (timing for timing in ordered if timing.subject == "candidate")
