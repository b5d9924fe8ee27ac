"""Who is calling, and what they may do."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from kvet_schemas.base import Input, Model
from kvet_schemas.names import one_of

Role = Literal["viewer", "submitter", "worker", "admin"]

# The name of the token that a lab starts with, and so the owner of most jobs in a small lab.
FIRST_ADMIN = "admin"
NAME = r"^[A-Za-z0-9][A-Za-z0-9_.@-]{0,99}$"


class Principal(Input):
    name: str = Field(pattern=NAME)
    role: Annotated[Role, one_of("role", Role)] = "submitter"


class Token(Model):
    name: str
    role: Role
    created_at: datetime


class NewToken(Token):
    secret: str = Field(description="Shown once. The lab keeps only its hash.")
