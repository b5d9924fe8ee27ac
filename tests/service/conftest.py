import pytest
from fastapi.testclient import TestClient

from kvet_service.app import create_app
from kvet_service.settings import ServiceSettings
from tests.service import postgres


@pytest.fixture(scope="session")
def postgres_server():
    if not postgres.programs():
        pytest.skip(postgres.MISSING)
    with postgres.postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.param


@pytest.fixture
def settings(request, database, tmp_path):
    settings = ServiceSettings(data_dir=tmp_path, token="secret")
    if database == "postgres":
        settings.database_url = request.getfixturevalue("postgres_server").emptied()
    return settings


@pytest.fixture
def http(settings):
    """The service with no worker: tests play that part themselves."""
    with TestClient(create_app(settings), headers={"Authorization": "Bearer secret"}) as client:
        yield client
