import hashlib
import secrets
import time

from sqlalchemy import select

from kvet_schemas.access import FIRST_ADMIN, NewToken, Principal, Token
from kvet_service.store.database import Database
from kvet_service.store.tables import TokenRow


class NameTaken(Exception):
    pass


def new_secret() -> str:
    return f"kvet_{secrets.token_hex(24)}"


class Tokens:
    def __init__(self, database: Database, first_secret: str) -> None:
        self._database = database
        self._first = digest_of(first_secret) if first_secret else None

    def holder(self, secret: str) -> Principal | None:
        digest = digest_of(secret)
        if self._first and secrets.compare_digest(digest, self._first):
            return Principal(name=FIRST_ADMIN, role="admin")
        with self._database.reading() as session:
            row = session.scalar(select(TokenRow).where(TokenRow.digest == digest))
        return Principal.model_validate(row, from_attributes=True) if row else None

    def named(self, name: str) -> tuple[Principal, str] | None:
        """The holder of the token with this name, and the digest of its secret."""
        if name == FIRST_ADMIN:
            return (Principal(name=name, role="admin"), self._first) if self._first else None
        with self._database.reading() as session:
            row = session.get(TokenRow, name)
        return (Principal.model_validate(row, from_attributes=True), row.digest) if row else None

    def make(self, holder: Principal) -> NewToken:
        secret = new_secret()
        row = TokenRow(**dict(holder), digest=digest_of(secret), created_at=time.time())
        with self._database.writing(alone_on="tokens") as session:
            # Filters could not tell two such owners apart.
            for name in (FIRST_ADMIN, *session.scalars(select(TokenRow.name))):
                if name.lower() == holder.name.lower():
                    raise NameTaken(name)
            session.add(row)
        return NewToken(**dict(Token.model_validate(row, from_attributes=True)), secret=secret)

    def all(self) -> list[Token]:
        with self._database.reading() as session:
            rows = session.scalars(select(TokenRow).order_by(TokenRow.name))
            return [Token.model_validate(row, from_attributes=True) for row in rows]

    def revoke(self, name: str) -> bool:
        with self._database.writing() as session:
            if row := session.get(TokenRow, name):
                session.delete(row)
            return row is not None


def digest_of(secret: str) -> str:
    # Secrets are long and random, so a fast hash is enough.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
