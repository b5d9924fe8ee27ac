"""Connections that give up on a frozen server, which holds its sockets open and says nothing."""

import threading
import time
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

Answer = TypeVar("Answer")


class Impatient(psycopg.Connection[Any]):
    patience_s = float("inf")

    def wait(self, gen: PQGen[Answer], *args: Any, **options: Any) -> Answer:
        """Every exchange goes through here, and psycopg resumes `gen` several times a second."""
        return super().wait(self._in_time(gen), *args, **options)

    def _in_time(self, exchange: PQGen[Answer]) -> PQGen[Answer]:
        deadline = time.monotonic() + self.patience_s
        try:
            awaited = next(exchange)
            while (ready := (yield awaited)) or time.monotonic() < deadline:
                awaited = exchange.send(ready)
        except StopIteration as end:
            answer: Answer = end.value
            return answer
        self.close()
        raise psycopg.OperationalError(f"no answer in {self.patience_s:g} s")


class Connector:
    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._timed_out = False
        self._trying = threading.Lock()

    def connect(self, _: object, __: object, args: list[Any], options: dict[str, Any]) -> Impatient:
        """While the server is silent one caller waits for it, or all of our threads soon would."""
        if not self._timed_out:
            return self._connect(args, options)
        if not self._trying.acquire(blocking=False):
            raise psycopg.OperationalError("the last try to connect got no answer")
        try:
            return self._connect(args, options)
        finally:
            self._trying.release()

    def _connect(self, args: list[Any], options: dict[str, Any]) -> Impatient:
        # A prepared plan does not know that few jobs are queued and many are finished.
        options = {"connect_timeout": round(self._patience_s), "prepare_threshold": None} | options
        try:
            connection = Impatient.connect(*args, **options)
        except psycopg.OperationalError as error:
            self._timed_out = isinstance(error, psycopg.errors.ConnectionTimeout)
            raise
        self._timed_out, connection.patience_s = False, self._patience_s
        # A frozen process of the service must not keep the others from its locks.
        connection.execute("SET idle_in_transaction_session_timeout = '10s'")
        connection.commit()
        return connection
