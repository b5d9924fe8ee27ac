import os
import socket
import threading
import time
from tempfile import TemporaryDirectory

from kvet_workers.isolation.job_process import JobProcess

FAULT = b"========= Invalid __global__ read of size 16 bytes\n"


def test_a_report_that_comes_after_the_reply_is_not_lost():
    (channel, theirs), (lifeline, keeper) = socket.socketpair(), socket.socketpair()
    output, printed = os.pipe()
    process = JobProcess(channel, output, lifeline, 2**16, TemporaryDirectory())

    def sanitizer():
        theirs.recv(1)  # until its program is told to end
        for line in (FAULT, b"========= ERROR SUMMARY: 1 error\n"):
            time.sleep(0.1)
            os.write(printed, line)

    threading.Thread(target=sanitizer).start()
    process.let_end()

    assert FAULT.decode() in process.take_output()
    for end in (theirs, keeper, process):
        end.close()
    os.close(printed)
