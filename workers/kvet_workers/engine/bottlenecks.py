"""One sentence on what limits a call, where its figures support one."""

from kvet_schemas.jobs import Timing

NEAR_THE_ROOF = 0.8
MUCH_OF_THE_TIME = 0.3
MANY_SPILLS = 16
LOW_OCCUPANCY = 0.125


def limit_of(timing: Timing) -> str | None:
    if timing.beats_its_limit:
        return "No limit is given: it does less than the reference, as with a mask or shared data."
    share = timing.share_of_roofline
    if share is None:
        return None
    by_memory = share == timing.share_of_limit
    if share >= NEAR_THE_ROOF and by_memory:
        return f"Memory limits it: it moves its bytes at {share:.0%} of the card's copy rate."
    if share >= NEAR_THE_ROOF:
        return f"Arithmetic limits it: it multiplies at {share:.0%} of a large product's rate."
    return _in_launches(timing, by_memory) or _on_the_host(timing)


def _in_launches(timing: Timing, by_memory: bool) -> str | None:
    if not timing.launches:
        return None
    if (outside := 1 - sum(launch.share for launch in timing.launches)) >= MUCH_OF_THE_TIME:
        return f"It spends {outside:.0%} of its time outside its Triton kernels, as in copies."
    for launch in timing.launches:
        takes = f"`{launch.name}` takes {launch.share:.0%} of the time"
        if launch.share < MUCH_OF_THE_TIME:
            continue
        if 2 * launch.programs <= launch.multiprocessors:
            return (
                f"{takes}, and its {launch.programs} programs leave most of the card's "
                f"{launch.multiprocessors} multiprocessors idle."
            )
        if launch.spills >= MANY_SPILLS:
            return f"{takes}, and each thread spills {launch.spills} registers to memory."
        # A product's tiles fill the registers on purpose.
        if by_memory and launch.occupancy and launch.occupancy < LOW_OCCUPANCY:
            return (
                f"{takes}, and at an occupancy of {launch.occupancy:.0%} has few warps "
                "to run while others wait for memory."
            )
    return None


def _on_the_host(timing: Timing) -> str | None:
    if not timing.host_us or timing.host_us < 2 * timing.median_us:
        return None
    return (
        f"Outside a CUDA graph the host limits it: a call takes {timing.host_us:.0f} us there, "
        f"and {timing.median_us:.1f} us on the card."
    )
