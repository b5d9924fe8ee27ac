"""What the property tests share. With KVET_TEST_EXAMPLES, they try that many examples."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(
    derandomize=True,
    max_examples=int(os.environ.get("KVET_TEST_EXAMPLES", "60")),
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)


def made_of(*pieces, most=12):
    """Text of a parser's own words, which gets further into it than any text would."""
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)
