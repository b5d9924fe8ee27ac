import os

import pytest

from kvet import Client
from kvet.embedded import EmbeddedLab
from kvet_service.settings import ServiceSettings
from kvet_workers.isolation.cards import visible_cards

# Tests run side by side, and torch's threads would spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest_plugins = ["tests.quick"]


def pytest_collection_modifyitems(items):
    if not visible_cards():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """No test sees the developer's lab or stored jobs. Compile caches are shared, for speed."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("KVET_URL", "KVET_TOKEN", "KVET_BROKER_URL", "KVET_DATABASE_URL"):
            patch.delenv(name, raising=False)
        patch.setenv("KVET_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield


def _lab_on(device):
    settings = ServiceSettings(token="test-token", only_worker=f"{device}-{os.getpid()}")
    with EmbeddedLab(settings) as lab:
        lab.work(device, worker_name=settings.only_worker, slots=1)
        with Client(*lab.serve()) as client:
            yield client


@pytest.fixture(scope="session")
def cpu_lab(own_folders):
    yield from _lab_on("cpu")


@pytest.fixture(scope="session")
def gpu_lab(own_folders):
    yield from _lab_on("cuda")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def lab(request, device):
    return request.getfixturevalue("cpu_lab" if device == "cpu" else "gpu_lab")


@pytest.fixture
def here(device):
    """For tests that run on the device of the test's own process."""
    if (device == "cuda") != bool(visible_cards()):
        pytest.skip("this process has a GPU")
    return device
