"""`--quick` runs only the tests that need no process, server or browser.

A test needs no mark for that: it is skipped at the moment when it would start one. The mark `slow`
leaves out any other, such as one that takes many seconds.
"""

import multiprocessing.process
import socket
import subprocess

import pytest

REASON = "it starts a process or a server"


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="no process, server or browser")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


@pytest.fixture(scope="session", autouse=True)
def nothing_starts(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("quick"):
            patch.setattr(subprocess.Popen, "_execute_child", _skip)
            patch.setattr(multiprocessing.process.BaseProcess, "start", _skip)
            patch.setattr(socket.socket, "listen", _skip)
        yield


def _skip(*_, **__):
    pytest.skip(REASON)
