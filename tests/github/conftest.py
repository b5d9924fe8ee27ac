import pytest

from kvet_service.settings import ServiceSettings
from tests.github import published
from tests.github.git_repository import GitRepository
from tests.github.scene import FILES, SECRET, Clock, Scene
from tests.github.stand_in import APP, StandIn
from tests.service.conftest import postgres_server  # noqa: F401


@pytest.fixture(scope="session")
def key_file(tmp_path_factory):
    if not published.PACKAGES.is_dir():
        pytest.skip("needs the packages of tests/package.json, which `make test` installs")
    # Not above: a machine that only runs the GPU tests may lack it.
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key, path = rsa.generate_private_key(65537, 2048), tmp_path_factory.mktemp("app") / "key.pem"
    form = (forms.Encoding.PEM, forms.PrivateFormat.TraditionalOpenSSL, forms.NoEncryption())
    path.write_bytes(key.private_bytes(*form))
    return path, key.public_key()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def github(key_file, clock, tmp_path, monkeypatch):
    """The stand-in, and the environment of a lab that uses it."""
    stand_in = StandIn(GitRepository(tmp_path / "git"), key_file[1], clock)
    for name, value in {
        "KVET_GITHUB_API_URL": stand_in.url,
        "KVET_GITHUB_APP_ID": APP,
        "KVET_GITHUB_PRIVATE_KEY_FILE": key_file[0],
        "KVET_GITHUB_WEBHOOK_SECRET": SECRET,
        "KVET_GITHUB_REPOSITORIES": "other/one, ACME/*",
        "KVET_PUBLIC_URL": "https://lab.test/",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, str(value))
    yield stand_in
    stand_in.close()
    assert not stand_in.breaches, "\n".join(stand_in.breaches[:3])


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def scene(request, github, clock, database, tmp_path, caplog):
    settings = ServiceSettings(data_dir=tmp_path, token="secret")
    if database == "postgres":
        settings.database_url = request.getfixturevalue("postgres_server").emptied()
    scene = Scene(github, settings, clock)
    scene.land(FILES)
    yield scene
    for lab in scene.labs:
        lab.database.engine.dispose()
    assert not [record for record in caplog.get_records("call") if record.exc_info]
