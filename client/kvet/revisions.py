"""A project's files as they are at a git revision."""

import io
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kvet_schemas.sources import clean_path
from kvet_schemas.trees import SourceError


@contextmanager
def checked_out(revision: str) -> Iterator[Path]:
    """Yields the current folder's twin in a copy of the repository. The work tree is untouched."""
    top, _, here = git("rev-parse", "--show-toplevel", "--show-prefix").decode().partition("\n")
    commit = git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    archive = git("-C", top, "archive", commit.decode().strip())
    with tempfile.TemporaryDirectory(prefix="kvet-") as folder:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    path = Path(folder, clean_path(member.name))
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(file.read())
        Path(folder, ".git").mkdir()  # where the search for kvet.toml stops
        twin = Path(folder, here.strip())
        twin.mkdir(parents=True, exist_ok=True)
        yield twin


def git(*args: str) -> bytes:
    try:
        done = subprocess.run(["git", *args], capture_output=True, check=False)
    except FileNotFoundError:
        raise SourceError("comparing revisions needs git") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
        raise SourceError(f"git {args[0]} {args[-1].removesuffix('^{commit}')}: {cause}")
    return done.stdout
