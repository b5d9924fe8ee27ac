"""A worker with the real consumer, client and reporter, whose checks are made up.

It needs no torch, so it starts and works quickly enough to be killed many times.
"""

import logging
import sys
import threading
import time
from contextlib import suppress

from kvet_schemas.jobs import Check
from kvet_schemas.workers import Ending, Slot
from kvet_workers.consumer import Consumer
from kvet_workers.lab_client import LabClient, Unreachable
from kvet_workers.reporter import Reporter
from tests.service.acting import slot

CHECK_S = 0.03


def main(url, token, broker_url, name):
    logging.disable()
    client, own, busy = LabClient(url, token, name), Slot(**slot()), threading.Lock()

    def work():
        if not busy.acquire(blocking=False):
            return
        try:
            while lease := client.claim(own):
                reporter = Reporter(client, lease)
                for case in lease.request.named_cases():
                    time.sleep(CHECK_S)
                    attempt = [f"{name} {lease.fence}"]
                    reporter.add(
                        Check(mode="eager", case=case, outcome="passed", notes=attempt), None
                    )
                reporter.finish(None, Ending(log=f"{name} {lease.fence}"))
        finally:
            busy.release()

    Consumer(broker_url, name, 2, work).start()
    while True:
        with suppress(Unreachable):
            client.heartbeat([own])
        time.sleep(2)


if __name__ == "__main__":
    main(*sys.argv[1:])
