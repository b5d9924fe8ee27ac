from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from pydantic import Field, HttpUrl, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from kvet_schemas.names import Listed


class BotSettings(BaseSettings):
    """Without `github_app_id` there is no bot."""

    model_config = SettingsConfigDict(
        env_prefix="KVET_", env_ignore_empty=True, hide_input_in_errors=True
    )

    github_app_id: int | None = Field(None, ge=1)
    github_private_key_file: Path | None = None
    github_webhook_secret: SecretStr = SecretStr("")
    github_repositories: Annotated[list[str], NoDecode, Listed] = []
    github_api_url: HttpUrl = HttpUrl("https://api.github.com")
    public_url: HttpUrl | None = Field(None, description="Of the lab, for links to its pages.")

    @field_validator("github_private_key_file", "github_webhook_secret", "github_repositories")
    @classmethod
    def _require_with_app(cls, value: object, info: ValidationInfo) -> object:
        if info.data.get("github_app_id") and not value:
            raise ValueError("the GitHub bot needs it")
        if value and info.data.get("github_app_id", "invalid") is None:
            raise ValueError("it does nothing without KVET_GITHUB_APP_ID")
        return value

    @field_validator("github_private_key_file")
    @classmethod
    def _check_key(cls, path: Path | None) -> Path | None:
        if path is None:
            return None
        from kvet_service.github.signing import app_token

        try:
            app_token(1, path.expanduser().read_bytes(), 0)
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror}") from None
        return path.expanduser()

    @field_validator("github_repositories")
    @classmethod
    def _check_patterns(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            if pattern != "*" and pattern.count("/") != 1:
                raise ValueError(f"{pattern!r} is not as in owner/name or owner/*")
        return [pattern.lower() for pattern in patterns]

    def allows(self, repository: str) -> bool:
        return any(fnmatchcase(repository.lower(), allowed) for allowed in self.github_repositories)

    def page(self, path: str) -> str | None:
        return f"{str(self.public_url).rstrip('/')}{path}" if self.public_url else None
