"""Whether the compile cache's disk has room for a job."""

import shutil
from pathlib import Path

from kvet_workers.commands import DISK_IS_FULL
from kvet_workers.settings import LEAST_DISK_BYTES


def lack_of_room(cache: Path) -> str | None:
    # Whoever frees room may delete the cache.
    nearest = next(path for path in (cache, *cache.parents) if path.exists())
    usage = shutil.disk_usage(nearest)
    if usage.free < LEAST_DISK_BYTES < usage.total:  # some file systems give no size
        return f"{DISK_IS_FULL}: {cache} needs {LEAST_DISK_BYTES >> 20} MiB free"
    return None
