"""The pinned libraries, in a folder outside the tree and the environment."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def installed_site() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    site = cache / "kernelvet-survey" / hashlib.sha256(REQUIREMENTS.read_bytes()).hexdigest()[:12]
    if not site.is_dir():
        partial = site.with_suffix(f".{os.getpid()}")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", partial, "--requirement", REQUIREMENTS], check=True)
        partial.rename(site)
    return site


if __name__ == "__main__":
    print(installed_site())
