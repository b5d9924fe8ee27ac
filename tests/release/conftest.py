import pytest

from kvet_service.settings import ServiceSettings
from tests.github.conftest import clock, github, key_file
from tests.release.stored import restore
from tests.service.conftest import database, http, postgres_server

__all__ = ["clock", "database", "github", "http", "key_file", "postgres_server"]


@pytest.fixture
def settings(request, database, tmp_path):
    """Of a lab that the release left behind."""
    settings = ServiceSettings(data_dir=tmp_path, token="secret")
    if database == "postgres":
        settings.database_url = request.getfixturevalue("postgres_server").emptied()
    restore(settings.url())
    return settings
