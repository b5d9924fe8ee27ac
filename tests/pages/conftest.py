import pytest
from fastapi.testclient import TestClient

from tests.pages.visiting import sign_in
from tests.service.conftest import http, postgres_server, settings

__all__ = ["http", "postgres_server", "settings"]


@pytest.fixture
def database():
    """Tests of a query ask for both."""
    return "sqlite"


@pytest.fixture
def stranger(http):
    return TestClient(http.app, headers={"Accept": "text/html"})


@pytest.fixture
def admin(http):
    return sign_in(http, "secret")
