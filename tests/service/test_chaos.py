import shutil

import pytest

from tests.service import chaos, postgres


@pytest.mark.skipif(not postgres.programs(), reason=postgres.MISSING)
@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
def test_every_acknowledged_job_ends_once_whatever_is_killed():
    happened = chaos.run(jobs=30, seed=1, workers=2, longest_fault_s=0.5)

    assert happened["PostgreSQL killed"] and happened["worker frozen"]
