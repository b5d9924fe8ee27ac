"""The seconds of a contest's job beside an ordinary one's, for right kernels of the zoo.

python benchmarks/contest_cost.py [SUITE]

Each runs once unmeasured, so that the ordinary jobs find their compile cache warm.
"""

import statistics
import sys
from pathlib import Path

from kvet import Client

ZOO = Path(__file__).parents[1] / "tests/zoo/right"
KERNELS = {"softmax.py:softmax": "softmax", "function_class.py:RMSNormFunction": "rmsnorm"}
KINDS = {
    "ordinary": {},
    "ordinary, bounds and eager": {"modes": ["bounds", "eager"]},
    "contest": {"contest": True},
}
ROUNDS = 3


def seconds(client: Client, entry: str, **fields: object) -> float:
    job = client.check(str(ZOO / entry), op=KERNELS[entry], **fields)
    assert job.verdict == "pass", job.reason
    return (job.finished_at - job.started_at).total_seconds()


def main(suite: str = "quick") -> None:
    with Client() as client:
        for entry in KERNELS:
            rounds = [
                [seconds(client, entry, suite=suite, **fields) for fields in KINDS.values()]
                for _ in range(1 + ROUNDS)
            ]
            for kind, times in zip(KINDS, zip(*rounds[1:], strict=True), strict=True):
                print(f"{KERNELS[entry]:8} {kind:28} {statistics.median(times):6.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
