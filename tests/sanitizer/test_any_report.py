"""Seeded properties of reading a report, among whose lines a kernel can print anything."""

from hypothesis import given
from hypothesis import strategies as st

from kvet_workers.sanitizer import report
from kvet_workers.sanitizer.frames import frame_in
from tests.properties import made_of, seeded

FILES = {"a/k.cu": "one\ntwo\n"}
ERROR = "========= Invalid __global__ read of size 4 bytes\n=========     at f+0x70 in k.cu:2\n"
noise = made_of(
    "\n", "\n========= ", "\n=========     ", "at ", "0x70", " in ", "+0x10", "k.cu", ":", "0", "2",
    "9" * 5000, "f(int)", "Device Frame:", "Race reported", "Warning: ", " [8 hazards]", "/",
    "\x1b", most=25,
)  # fmt: skip


@seeded
@given(
    st.sampled_from(["f", "void a::f<(int)2, b::c>(float *, int)", "operator()(int (&)[1])"]),
    st.sampled_from(["k.cu", "/tmp/job/k.py", "/kept in here/k (1).cu"]),
    st.integers(1, 10**6),
    st.sampled_from(["{0}+0x70 in {1}:{2}", "{0} in {1}:{2}", "0x70 in {1}:{2}:{0}"]),
    st.sampled_from(["at {}", "and Read access at {} [256 hazards]", "Device Frame: {}"]),
)
def test_a_place_is_read_in_every_form(function, file, line, place, around):
    assert frame_in(around.format(place.format(function, file, line))) == (function, file, line)


@seeded
@given(noise, noise)
def test_no_other_output_hides_an_error_or_breaks_its_finding(before, after):
    said = report.report_in(f"{before}\n{ERROR}========= ERROR SUMMARY: 1 error\n{after}")

    found = report.findings(said, "memcheck", FILES, {})

    places = [(f.kind, f.severity, f.location and f.location.source) for f in found]
    assert ("out_of_bounds", "error", "two") in places
    assert all(len(finding.model_dump_json()) < 10_000 for finding in found)
