import re

from kvet_service.pages.routes import batches
from tests.pages.visiting import SCORE, batch_of, finished, post, sign_in_as, timed, words
from tests.service.acting import check, claim, report


def names(page, section):
    part = re.search(rf'<section id="{section}">.*?</section>', page.text, re.S)[0]
    return re.findall(r'href="/jobs/\w+">(.*?)<', part)


def follow(admin, page, label):
    return admin.get(re.search(rf'href="([^"]*)">{label}', page.text)[1].replace("&amp;", "&"))


def test_a_batch_s_ranking_and_its_jobs_each_have_their_pages(http, admin, monkeypatch):
    monkeypatch.setattr(batches, "ROWS", 2)
    path = f"/batches/{batch_of(http, 'abcd')}"
    for us in (30, 200, 10, 20):
        timed(http, us)

    first = admin.get(path)
    slower = follow(admin, first, "Next ranks")
    both = follow(admin, slower, "Next jobs")

    assert (names(first, "ranks"), names(first, "jobs")) == (["c", "d"], ["a", "b"])
    assert (names(both, "ranks"), names(both, "jobs")) == (["a", "b"], ["c", "d"])
    assert "Next" not in both.text and "data-live" not in both.text
    assert names(follow(admin, both, "Previous ranks"), "ranks") == ["c", "d"]
    assert "Correct 100.0% 4 of 4 fast_0.5 75.0%" in words(first)
    assert names(admin.get(f"{path}?op=softmax"), "ranks") == []
    assert admin.get("/batches/nothing").status_code == 404


def test_a_batch_marks_a_job_on_which_its_benchmark_disagrees(http, admin):
    path = f"/batches/{batch_of(http, 'ab')}"
    for outcome in ("failed", "passed"):
        report(http, claim(http), checks=[check(outcome)], ending={"score": SCORE})

    text = words(admin.get(path))

    assert "Correct 50.0% 1 of 2 By the benchmark's own rule 100.0%" in text
    assert text.count("its benchmark passes it") == 1


def test_only_its_owner_or_an_admin_cancels_a_batch(http, admin):
    finished(http, [check()])
    path, other = f"/batches/{batch_of(http, 'ab')}", sign_in_as(http, "ci", "submitter")

    assert "Cancel" not in other.get(path).text
    assert post(other, f"{path}/cancel").status_code == 403
    listed = follow(admin, post(admin, f"{path}/cancel"), '<span class="state cancelled">2')
    assert listed.text.count('<tr id="job-') == 2
