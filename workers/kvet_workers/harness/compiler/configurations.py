"""Has an autotuner compile its configurations side by side, and do without the costly ones."""

import math
from contextlib import nullcontext
from typing import Any

from kvet_workers.harness.compiler.binaries import Binary, Compiler, Costly, NotYet, TooSlow
from kvet_workers.harness.hooks.patching import patched

NOT_TRIED = 1e30  # a time that never wins, but is not the infinity of one that cannot run


def side_by_side(
    tuner: Any, args: tuple[Any, ...], compiler: Compiler, most: int | None, every: bool
) -> dict[str, Any]:
    """A tuner's methods for one call with `args`. It will run `most` configurations at most."""
    prune, bench = tuner.prune_configs, tuner._bench
    costly: dict[int, Binary] = {}  # by the configuration's id

    def begin(config: Any, kwargs: dict[str, Any]) -> None:
        """As a real launch, since hooks and heuristics have their say in what is compiled."""
        choosy = nullcontext() if every else compiler.only_cheap()
        try:
            with compiler.not_waiting(), choosy, patched(tuner, do_bench=lambda call, **_: call()):
                type(tuner)._bench(tuner, *args, config=config, **kwargs)
        except Costly as error:
            costly[id(config)] = error.binary
        except (NotYet, TooSlow):
            pass

    def prune_and_begin(kwargs: dict[str, Any]) -> list[Any]:
        configs: list[Any] = prune(kwargs)
        for count, config in enumerate(configs, 1):
            begin(config, kwargs)
            if count - len(costly) == most:
                break
        if costly and len(costly) == len(configs):
            del costly[min(costly, key=lambda config: costly[config].per_thread)]
        return configs

    def bench_if_cheap(*args: Any, config: Any, **kwargs: Any) -> Any:
        if id(config) in costly:
            compiler.avoided.append(costly[id(config)])
            return [NOT_TRIED]
        try:
            return bench(*args, config=config, **kwargs)
        except TooSlow as slow:
            compiler.too_slow.append(slow)
            return [math.inf]

    return {"prune_configs": prune_and_begin, "_bench": bench_if_cheap}
