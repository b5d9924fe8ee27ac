"""The log on standard error: plain lines, or JSON with KVET_LOG_FORMAT=json."""

import json
import logging
import os
from datetime import UTC, datetime


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        # Service and worker begin whatever they say about a job with its id.
        if str(record.msg).startswith("job %s") and isinstance(record.args, tuple):
            entry["job"] = record.args[0]
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure(level: int) -> None:
    handler = logging.StreamHandler()
    if os.environ.get("KVET_LOG_FORMAT", "").lower() == "json":
        handler.setFormatter(JsonLines())
    timed = "%(asctime)s %(levelname)s " if level < logging.WARNING else "kvet: "
    logging.basicConfig(format=f"{timed}%(message)s", handlers=[handler])
    for name in ("kvet_service", "kvet_workers"):
        logging.getLogger(name).setLevel(level)
