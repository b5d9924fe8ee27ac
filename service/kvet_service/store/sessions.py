"""Browsers that are signed in. A session has a secret of its own, which the API does not take."""

import secrets
import time

from sqlalchemy import delete

from kvet_schemas.access import Principal
from kvet_service.store.database import Database
from kvet_service.store.tables import SessionRow
from kvet_service.store.tokens import Tokens, digest_of

LIFE_S = 30 * 86400


class Sessions:
    def __init__(self, database: Database, tokens: Tokens) -> None:
        self._database, self._tokens = database, tokens

    def begin(self, holder: Principal, token: str) -> str:
        """Returns the session's secret."""
        secret, now = secrets.token_hex(24), time.time()
        seal = digest_of(secret + digest_of(token))
        row = SessionRow(
            digest=digest_of(secret), token_name=holder.name, seal=seal, created_at=now
        )
        with self._database.writing(alone_on="sessions") as session:
            session.execute(delete(SessionRow).where(SessionRow.created_at < now - LIFE_S))
            session.add(row)
        return secret

    def holder(self, secret: str) -> Principal | None:
        """None once the session is old, or its token is revoked or replaced."""
        with self._database.reading() as session:
            row = session.get(SessionRow, digest_of(secret))
        if row is None or row.created_at < time.time() - LIFE_S:
            return None
        holder, token_digest = self._tokens.named(row.token_name) or (None, "")
        return holder if row.seal == digest_of(secret + token_digest) else None

    def end(self, secret: str) -> None:
        with self._database.writing() as session:
            session.execute(delete(SessionRow).where(SessionRow.digest == digest_of(secret)))
