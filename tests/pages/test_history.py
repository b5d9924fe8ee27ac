import re

from kvet_service.store import lineages
from tests.pages.visiting import bench, finished, timing, words
from tests.service.acting import claim, report, token

PATH = "/history/kernel?name=kernel.py:rms_norm"


def lines(page):
    charts = page.text.split('class="panel series"')[1:]
    return [re.findall(r'<a href="/jobs/(\w+)#timings">', chart) for chart in charts]


def test_two_owners_kernels_of_one_name_have_a_line_each(http, admin):
    own = finished(http, [bench(timing(50))])
    other = finished(http, [bench(timing(5))], headers=token(http, "ci", "submitter"))

    page = admin.get(PATH)

    assert lines(page) == [[other], [own]]
    assert "sent by ci" in words(page)


def test_a_rerun_of_old_code_is_not_the_latest(http, admin):
    old, new = (finished(http, [bench(timing(9))], origin={"commit": c * 7}) for c in "ab")
    again = finished(http, [bench(timing(8))], origin={"commit": "a" * 7})
    loose, last = (finished(http, [bench(timing(us))]) for us in (7, 6))
    rerun = http.post(f"/v1/jobs/{loose}/rerun").json()["id"]
    report(http, claim(http, device="cuda", card="H100"), checks=[bench(timing(5))], ending={})

    assert lines(admin.get(PATH)) == [[old, again, new, loose, rerun, last]]


def test_a_page_that_is_just_full_has_no_older_one(http, admin, monkeypatch):
    monkeypatch.setattr(lineages, "JOBS_ON_A_PAGE", 2)
    for us in (1, 2):
        finished(http, [bench(timing(us))])

    assert 'rel="next"' not in admin.get(PATH).text
