"""A sandbox in a container whose /proc has mounts over it, as NVIDIA's toolkit leaves it."""

import json
import subprocess
import sys

import pytest

from tests.isolation.deeds import sandboxed

pytestmark = sandboxed

CONTAINER = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc"]
COVER = "mount -t tmpfs tmpfs /proc/driver && mkdir /proc/driver/nvidia"
WHOLE = 'mount --bind /proc "$0"'
WITHOUT_RIGHTS = "unshare --map-user=10001 --map-group=10001"
# It enters a sandbox as a job's process does, and says what it sees there.
WORKER = """
import json, os, sys
from pathlib import Path
from kvet_workers.isolation import namespaces, sandbox

if reason := sandbox.why_unavailable():
    sys.exit(reason)
box = sandbox.Sandbox(sandbox.read_only("/usr", "/bin", "/lib", "/lib64"), 2**20)
namespaces.join(box.pid)
if os.fork():
    sys.exit(os.wait()[1])
namespaces.drop_privileges()
mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
print(json.dumps({
    "others": [
        [(folder / "comm").read_text().strip(), "secret" in (folder / "environ").read_text()]
        for folder in Path("/proc").glob("[0-9]*") if int(folder.name) != os.getpid()
    ],
    "lists": [m[1] for m in mounts if m[2] == "proc" and Path(m[1], "self").exists()],
    "driver": os.listdir("/proc/driver"),
}))
"""


def worker_after(mounts, folder, start=""):
    if subprocess.run([*CONTAINER, "sh", "-c", COVER], capture_output=True).returncode:
        pytest.skip("needs to mount in a user namespace")
    script = f'{mounts} && KVET_TOKEN=secret exec {start} "$@"'
    command = [*CONTAINER, "sh", "-c", script, folder, sys.executable, "-c", WORKER]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("mounts", "start"),
    [(f"{COVER} && {WHOLE}", WITHOUT_RIGHTS), (COVER, "")],
    ids=["as in compose.yaml", "with the right to mount"],
)
def test_a_job_has_a_proc_of_its_own_and_the_cover_stays(mounts, start, tmp_path):
    done = worker_after(mounts, tmp_path, start)

    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen == {"others": [["cat", False]], "lists": ["/proc"], "driver": ["nvidia"]}


def test_a_worker_that_can_do_neither_says_what_to_mount(tmp_path):
    done = worker_after(COVER, tmp_path, WITHOUT_RIGHTS)

    assert "/proc/driver covers part of /proc: mount a whole procfs" in done.stderr
