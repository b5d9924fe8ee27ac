"""Nsight Compute's counters and hottest lines, as every report words them."""

from kvet_schemas.jobs import LaunchProfile

HEADERS = ("us", "memory", "compute", "L2 hits", "occupancy", "uncoalesced", "conflicts")

_WAITS_FOR = {
    "long_scoreboard": "global memory",
    "short_scoreboard": "shared memory or a special function",
    "lg_throttle": "room in the queue to global memory",
    "mio_throttle": "room in the queue to shared memory",
    "math_pipe_throttle": "a busy arithmetic unit",
    "barrier": "other warps at a barrier",
    "wait": "an earlier instruction",
    "not_selected": "its turn",
    "no_instructions": "instructions to be fetched",
    "imc_miss": "constants to be fetched",
    "drain": "its last stores",
    "gmma": "the tensor cores",
}


def cells(launch: LaunchProfile) -> list[str]:
    shares = [launch.memory, launch.compute, launch.l2_hit_rate, launch.occupancy]
    shares += [launch.uncoalesced, launch.bank_conflicts]
    return [f"{launch.duration_us:.1f}", *("-" if s is None else f"{s:.0%}" for s in shares)]


def stall(name: str) -> str:
    """NVIDIA's name, by which its manual has more, and what it means."""
    return f"{name} ({_WAITS_FOR[name]})" if name in _WAITS_FOR else name


def stalls(launch: LaunchProfile) -> str:
    return ", ".join(f"{share:.0%} {stall(name)}" for name, share in launch.stalls.items())
