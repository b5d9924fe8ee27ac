"""The Celery app through which the service calls its workers."""

from typing import Any

from celery import Celery


class Broker(Celery):  # type: ignore[misc]
    """Celery would put its environment variables first, which may be meant for another program."""

    backend_cls = "disabled"

    def __init__(self, url: str) -> None:
        super().__init__("kvet", broker=url, set_as_current=False, fixups=[])
        self._url = url

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(self._url, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self._url, **options)
