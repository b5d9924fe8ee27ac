"""Serves the app with uvicorn, on a thread of its own."""

import socket
import threading
import time

import uvicorn

from kvet_service.app import create_app
from kvet_service.settings import ServiceSettings


class Server:
    def __init__(self, settings: ServiceSettings, listener: socket.socket) -> None:
        # Sign-in links hold a token, so requests are not logged.
        config = uvicorn.Config(
            create_app(settings), log_config=None, access_log=False, timeout_graceful_shutdown=2,
            timeout_keep_alive=75,
        )  # fmt: skip
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)

    def start(self) -> None:
        self._thread.start()
        while self._thread.is_alive() and not self._server.started:
            time.sleep(0.005)

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join()
