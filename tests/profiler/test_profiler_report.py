"""`reports/` holds rows and columns of what ncu 2025.3.1 prints for the reports in its samples.
The expected counters are those of its own details page."""

import random
from pathlib import Path

import pytest

from kvet_schemas.jobs import LaunchProfile
from kvet_workers.profiler import report, tool

REPORTS = Path(__file__).with_name("reports")
CONFLICTS, UNCOALESCED, SOURCE = (
    (REPORTS / f"{name}.csv").read_text() for name in ("conflicts", "uncoalesced", "source")
)
UNREAD = "<Unable to open source file>"
EXIT = "==ERROR== The application returned an error code (1).\n"


@pytest.mark.parametrize(
    ("page", "us", "shares"),
    [
        (CONFLICTS, 1420.832, [0.9023, 0.226, 0.5004, 0.9389, 0, 65011712 / 69206016]),
        (UNCOALESCED, 89.856, [0.8835, 0.3022, 0.6658, 0.7644, 3145728 / 4718592, None]),
    ],
)
def test_a_launch_s_counters(page, us, shares):
    [launch] = report.launches(page).values()

    names = [*report.PERCENTAGES, "uncoalesced", "bank_conflicts"]
    assert [launch[name] for name in names] == pytest.approx(shares)
    assert launch["duration_us"] == us


def test_each_sample_counts_once_among_the_stalls():
    [launch] = report.launches(CONFLICTS.replace('"43130"', '"43,130"')).values()

    assert launch["samples"] == 81376  # smsp__pcsamp_sample_count
    assert list(launch["stalls"]) == ["mio_throttle", "long_scoreboard", "barrier"]
    assert launch["stalls"]["mio_throttle"] == 43130 / 81376


@pytest.mark.parametrize("text", [UNREAD, 'print("a","b")', "x = 1\r"])
def test_the_hottest_lines_come_first_whatever_their_text(text):
    lines = report.lines(SOURCE.replace(UNREAD, text))

    assert [(line.number, line.samples, line.stall) for line in lines] == [
        (88, 27795, "mio_throttle"),
        (95, 27125, "barrier"),
        (79, 18269, "mio_throttle"),
        (78, 3307, "mio_throttle"),
        (74, 92, "no_instructions"),
    ]
    assert lines[0].text == ("" if text == UNREAD else text.strip())


def damaged(page, chance):
    cells = page.split('"')
    junk = ["", "nan", "inf", "-5", "n/a", "1e308", "1e-308", "\n", '","', "ID", "Line No", "\0"]
    for _ in range(chance.choice([1, 5, 50])):
        cells[chance.randrange(len(cells))] = chance.choice(junk)
    rows = '"'.join(cells).splitlines()
    rows.insert(chance.randrange(len(rows)), rows.pop(chance.randrange(len(rows))))
    return "\n".join(rows)[: chance.choice([None, chance.randrange(len(page))])]


def test_a_damaged_page_gives_only_what_can_be_reported():
    chance, launches, lines = random.Random(0), [], []
    for _ in range(2000):
        launches += report.launches(damaged(CONFLICTS, chance)).values()
        lines += report.lines(damaged(SOURCE, chance))

    assert len(launches) > 50 and len(lines) > 50
    assert all(line.samples > 0 and line.number > 0 for line in lines)
    for launch in (LaunchProfile(phase="forward", **fields) for fields in launches):
        assert sum(launch.stalls.values()) <= 1 + 1e-9
        assert 0 <= (launch.bank_conflicts or 0) <= 1


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (
            f"==PROF== Connected\n==ERROR== ERR_NVGPUCTRPERM - The user does not have\n{EXIT}",
            "the card's counters cannot be read here: ERR_NVGPUCTRPERM - The user does not have",
        ),
        (
            "==ERROR== Failed to initialize the profiler: LibraryNotLoaded.\n",
            "counters cannot be read here: Failed to initialize the profiler: LibraryNotLoaded.",
        ),
        (f"==ERROR== LaunchFailed\n{EXIT}", "Nsight Compute failed: LaunchFailed"),
        (f"Traceback\nKeyError: 3\n{EXIT}", "the call failed under Nsight Compute: KeyError: 3"),
        ("ncu: no such file\n", "Nsight Compute failed: ncu: no such file"),
        ("", "Nsight Compute failed: it gave no reason"),
    ],
)
def test_a_failure_is_told_by_its_cause(output, reason):
    assert tool.why_it_failed(output).endswith(reason)
