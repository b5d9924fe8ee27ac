import time
import weakref

from kvet_workers.harness import watchdog


class Graph:
    pass


def test_it_keeps_nothing_of_a_call_that_has_returned():
    hangs = []

    def check():
        graph = Graph()
        with watchdog.watching(60):
            time.sleep(0.5)
        return weakref.ref(graph)

    watchdog.start(hangs.append)

    assert (check()(), hangs) == (None, [])
