"""The service and a worker in this process, on SQLite and an in-memory broker."""

import os
import secrets
import socket
import sys
import threading
from typing import TYPE_CHECKING, Any, Self

from kvet.errors import LabError
from kvet_schemas.base import unknown
from kvet_schemas.names import DeviceName
from kvet_schemas.requests import JobRequest

if TYPE_CHECKING:
    from kvet_service.server import Server
    from kvet_service.settings import ServiceSettings
    from kvet_workers.daemon.worker import Worker


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """A listening socket, and the URL at which this machine reaches it."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise LabError(f"cannot listen on {host}:{port}: {error}", 400) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    reached = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(
        host, f"[{host}]" if ":" in host else host
    )
    return listener, f"http://{reached}:{listener.getsockname()[1]}"


class EmbeddedLab:
    def __init__(self, settings: "ServiceSettings", host: str = "127.0.0.1", port: int = 0) -> None:
        self.settings = settings
        self._listener, self.url = listen(host, port)
        self._server: Server | None = None
        self.worker: Worker | None = None
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.worker and self._thread:
            self.worker.stop()
            self._thread.join()
        if self._server:
            self._server.stop()
        self._listener.close()

    def serve(self) -> tuple[str, str]:
        """Starts the service, unless it runs. Returns its URL and the admin's token."""
        if self._server is None:
            from kvet_service.server import Server
            from kvet_service.store.database import is_outage

            try:
                self._server = Server(self.settings, self._listener)
            except OSError as error:
                cause = f"the lab cannot keep its data: {error}"
                raise LabError(f"{cause}. Set KVET_DATA_DIR to a folder it may write") from None
            except Exception as error:
                if not is_outage(error):
                    raise
                cause = str(error).partition("\n")[0]
                raise LabError(f"the database does not answer: {cause}") from None
            self._server.start()
        return self.url, self.settings.token

    def work(self, device: DeviceName | None = None, **options: Any) -> None:
        """Starts the worker. Call this before `serve`: torch's import takes the longest."""
        if sys.platform != "linux":
            raise LabError("kernels run on Linux; set KVET_URL or `kvet login` to use a lab", 400)
        from kvet_workers.daemon.slot import CannotStart
        from kvet_workers.daemon.worker import Worker
        from kvet_workers.settings import WorkerSettings

        options |= {"device": device} if device else {}
        options |= {} if os.environ.get("KVET_SANDBOX") else {"sandbox": "preferred"}
        settings = WorkerSettings(
            url=self.url, token=self.settings.token, broker_url=self.settings.broker_url, **options
        )
        try:
            self.worker = Worker(settings, hidden=self.settings.data_dir.absolute())
        except CannotStart as error:
            raise LabError(str(error), 400) from None
        self._thread = threading.Thread(target=self._work, args=(self.worker,), daemon=True)
        self._thread.start()

    def require_worker(self) -> None:
        if self._failure:
            raise WorkerFailed(f"the embedded worker stopped: {self._failure}")

    def _work(self, worker: "Worker") -> None:
        try:
            worker.run()
        except Exception as error:
            self._failure = error


class WorkerFailed(Exception):
    pass


class PrivateLab(EmbeddedLab):
    """For one client. Its jobs are kept in the data folder, beside those of `kvet up`."""

    def __init__(self, python: str | None = None, warm: bool = False) -> None:
        from kvet_service.settings import ServiceSettings

        self._options: dict[str, Any] = {"python": python} if python else {}
        self._options |= {} if warm else {"spares": 0}
        name, token = f"local-{secrets.token_hex(4)}", secrets.token_hex(24)
        super().__init__(
            ServiceSettings(
                database_url=None, broker_url="memory://localhost", only_worker=name, token=token
            )
        )

    def start_worker(self, request: JobRequest) -> None:
        """Refuses a job that would wait for ever, as no other worker will come."""
        if request.card:
            raise LabError("`card` chooses among a lab's workers; set KVET_URL or log in", 400)
        if self.worker is None:
            name = self.settings.only_worker
            self.work(request.device, worker_name=name, slots=1, **self._options)
        assert self.worker
        if request.device not in (None, self.worker.device):
            raise LabError(f"this client's embedded lab runs on {self.worker.device}", 400)
        if request.python and request.python not in self.worker.launchers:
            mistake = unknown("Python", request.python, filter(None, self.worker.launchers))
            raise LabError(f"{mistake} (names come from a worker's KVET_PYTHONS)", 400)
        if request.untrusted and not self.worker.sandboxed:
            raise LabError("an untrusted job needs the sandbox; `kvet doctor` says how", 400)
        self.require_room()

    def require_room(self) -> None:
        if self.worker and (lack := self.worker.lack_of_room):
            raise LabError(f"{lack}. Free some, or set KVET_CACHE_DIR", 507)
