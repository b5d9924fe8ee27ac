import pytest

from kvet_schemas.findings import Finding, Location, Mismatch
from kvet_workers.engine.diagnosis import merging

NUMBERS = Mismatch.model_construct(allowances=100)


@pytest.mark.parametrize(
    ("launch", "kinds"), [(9, ["out_of_bounds"]), (20, ["out_of_bounds", "race"])]
)
def test_results_that_vary_are_a_symptom_of_the_same_launch_s_overrun(launch, kinds):
    def found(kind, line, launch, **fields):
        places = {"location": line, "launch": launch}
        fields |= {name: Location(file="k.py", line=at) for name, at in places.items()}
        return Finding(kind=kind, message=kind, cases=[kind], **fields)

    overrun = found("out_of_bounds", 3, 9, mode="bounds")
    varying = found("race", 5, launch, mode="eager", mismatch=NUMBERS)

    assert [finding.kind for finding in merging.merge([varying, overrun])] == kinds
