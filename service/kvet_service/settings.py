import os
from pathlib import Path

from pydantic import Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


def data_dir() -> Path:
    if chosen := os.environ.get("KVET_DATA_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "kernelvet"


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KVET_", env_ignore_empty=True)

    data_dir: Path = Field(default_factory=data_dir)
    database_url: str | None = Field(None, description="By default SQLite, in `data_dir`.")
    broker_url: str = "memory://localhost"
    token: str = Field("", description="The first admin token. It is never stored.")
    lease_s: float = Field(15, gt=0)
    attempts: int = Field(3, ge=1, description="Workers that one job may be lost with.")
    queued_per_user: int = Field(1000, ge=1)
    batched_per_user: int = Field(20_000, ge=1, description="Queued jobs of batches, apart.")
    keep_days: float | None = Field(None, gt=0, description="Then a job is pruned. Null: never.")
    # Several `kvet check` commands share a database, and each must run only its own job.
    only_worker: str | None = None

    @field_validator("data_dir")
    @classmethod
    def _expand(cls, folder: Path) -> Path:
        return folder.expanduser()

    def url(self) -> str:
        if self.database_url:
            return self.database_url
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        return f"sqlite:///{self.data_dir.absolute() / 'kvet.db'}"
