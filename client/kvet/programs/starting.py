"""The environment that puts a program's processes under watch."""

import os
import sys
from pathlib import Path

from kvet.errors import LabError
from kvet_workers.watch_orders import WatchOrders


def device_here() -> str:
    if sys.platform != "linux":
        raise LabError("a program's kernels can be checked only on Linux", 400)
    from kvet_workers.isolation.cards import visible_cards

    return "cuda" if visible_cards() and os.environ.get("TRITON_INTERPRET") != "1" else "cpu"


def environment(orders: WatchOrders) -> dict[str, str]:
    path = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    interpreted = {"TRITON_INTERPRET": "1"} if orders.device == "cpu" else {}
    return {"PYTHONPATH": os.pathsep.join(filter(None, path)), **orders.environment, **interpreted}
