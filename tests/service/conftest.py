import pytest
from fastapi.testclient import TestClient

from kvet_service.app import create_app
from kvet_service.settings import ServiceSettings


@pytest.fixture
def settings(tmp_path):
    return ServiceSettings(data_dir=tmp_path, token="secret")


@pytest.fixture
def http(settings):
    """The service with no worker: tests play that part themselves."""
    with TestClient(create_app(settings), headers={"Authorization": "Bearer secret"}) as client:
        yield client
