"""The key of a batch whose end was not seen, so that the same command takes it up again."""

import hashlib
import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress

from kvet_schemas.requests import JobRequest
from kvet_service.settings import data_dir

log = logging.getLogger(__name__)


class KeptKey:
    def __init__(self, url: str | None, requests: Sequence[JobRequest]) -> None:
        digest = hashlib.sha256(repr(url).encode())
        for request in requests:
            digest.update(request.model_dump_json().encode())
        self._file = data_dir().expanduser() / "batches" / digest.hexdigest()[:32]

    def take(self) -> str:
        """That of last time, or else a new one."""
        with suppress(OSError):
            if key := self._file.read_text():
                return key
        key = secrets.token_hex(16)
        try:
            self._file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file.parent.mkdir(exist_ok=True)
            self._file.write_text(key)
        except OSError as error:
            log.warning("this batch cannot be resumed: %s. Set KVET_DATA_DIR.", error)
        return key

    def forget(self) -> None:
        with suppress(OSError):
            self._file.unlink()
