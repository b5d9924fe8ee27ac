"""The pages in Chromium."""

import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from kvet.embedded import EmbeddedLab
from tests.helpers import ROOT
from tests.pages.visiting import (
    CANDIDATE,
    FINDING,
    HOT_LINE,
    LAUNCH,
    MISMATCH,
    PROFILE,
    bench,
    failed,
    finished,
    timing,
)
from tests.service.acting import CASE, beat, check, claim, report, slot, submit, token

AXE = ROOT / "tests/node_modules/axe-core/axe.min.js"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
MARKUP = "<img src=x id=injected>\"'><script>alert(1)</script>"

expect.set_options(timeout=30_000)
pytestmark = pytest.mark.slow  # Playwright turns a skip during its start into an error


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program or not AXE.exists():
        pytest.skip("needs chromium, and axe-core from `make test`")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def page(browser):
    """A test fails on any console error, such as a breach of the content security policy."""
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


@pytest.fixture
def http(settings, page):
    """A service on loopback with no worker, to which the page is signed in."""
    with EmbeddedLab(settings) as lab:
        url, secret = lab.serve()
        headers = {"Authorization": f"Bearer {secret}"}
        with httpx.Client(base_url=url, headers=headers, trust_env=False) as client:
            page.goto(f"{url}/login?token={secret}")
            yield client
            page.close()


def visit(page, http, path):
    return page.goto(str(http.base_url.join(path)))


def serious(page, *only):
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    options = {"resultTypes": ["violations"]} | ({"runOnly": only} if only else {})
    found = page.evaluate("options => axe.run(options)", options)["violations"]
    return [
        (page.url, each["id"], each["nodes"][0]["html"])
        for each in found
        if each["impact"] in ("serious", "critical")
    ]


def test_a_faulty_kernel_goes_from_the_form_to_its_line_and_its_repro(page, cpu_lab):
    page.goto(cpu_lab.url)
    assert serious(page) == []
    page.get_by_label("Token").fill("test-token")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="New job").click()

    page.get_by_label("Open a file", exact=True).set_input_files(ROOT / "examples/norms.py")
    page.get_by_label("Shapes").fill("2x3x")
    expect(page.locator("#shapes-mistake")).to_contain_text("is not a shape")
    page.get_by_label("Shapes").fill("2x3x4")
    page.get_by_label("fp32").check()
    page.get_by_label("bounds").check()
    expect(page.get_by_label("the kvet command", exact=True)).to_contain_text("--mode bounds")
    page.get_by_role("button", name="Run job").click()

    expect(page.locator("#verdict")).to_have_text("fail", timeout=120_000)
    expect(page.locator(".finding h3")).to_contain_text("out_of_bounds")
    expect(page.locator(".fault figcaption")).to_contain_text("norms.py:37")
    expect(page.locator(".fault mark")).to_contain_text("tl.load(X + row * stride_x")
    with page.expect_download() as started:
        page.get_by_role("link", name="Download repro").click()
    assert started.value.path().read_text() == cpu_lab.repro(page.url.rpartition("/")[2])
    assert serious(page) == []


def test_the_lab_changes_without_a_reload(page, http):
    expect(page.locator("#first-steps")).to_be_visible()
    page.evaluate("window.sameDocument = true")

    job_id = submit(http)
    expect(page.locator("#queue")).to_contain_text("no worker is online")
    report(http, claim(http), checks=[check()], ending={})
    beat(http, "host", "cuda", card="H100")

    expect(page.locator(f"#job-{job_id}")).to_contain_text("pass")
    expect(page.locator("#slots")).to_contain_text("H100")
    expect(page.locator("#queue")).to_contain_text("No job waits")
    assert page.evaluate("window.sameDocument")


def test_a_page_says_when_it_is_not_up_to_date_and_still_fits_a_phone(page, http):
    page.set_viewport_size({"width": 360, "height": 800})
    # The browser would log a request that really fails.
    page.evaluate("() => { window.real = fetch; fetch = () => Promise.reject(); }")

    expect(page.locator("#connection")).to_contain_text("Not up to date")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.evaluate("() => { fetch = window.real; }")
    expect(page.locator("#connection")).to_be_empty()


def test_a_file_may_be_opened_again_after_a_change(page, http, tmp_path):
    visit(page, http, "/new")
    file = tmp_path / "kernel.py"

    for source in ("def softmax(x): return 1", "def softmax(x): return 2"):
        file.write_text(source)
        page.get_by_label("Open a file", exact=True).set_input_files(file)
        expect(page.get_by_label("Source")).to_have_value(source)


def test_the_grid_fills_in_live_and_works_by_keyboard(page, http):
    job_id, lease = submit(http, candidate=CANDIDATE), claim(http)
    report(http, lease, planned_checks=3, checks=[check()])
    visit(page, http, f"/jobs/{job_id}")
    cells = page.locator(".grid a")
    cells.first.focus()

    wrong = check("failed") | {"case": CASE | {"id": "second"}, "findings": [FINDING]}
    report(http, lease, planned_checks=3, checks=[wrong], findings=[FINDING])
    expect(cells).to_have_count(2)
    expect(cells.first).to_be_focused()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("eager on second")
    assert serious(page) == []
    page.keyboard.press("Escape")
    expect(cells.last).to_be_focused()
    expect(page.locator('.grid a[tabindex="0"]')).to_have_count(1)

    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#verdict")).to_have_text("cancelled")


def test_a_link_to_a_model_opens_it_with_its_name_in_view(page, http):
    visit(page, http, "/docs")
    page.locator("summary").first.click()

    page.get_by_role("link", name="Job", exact=True).first.click()

    expect(page.locator("#Job")).to_be_in_viewport()
    expect(page.locator("summary:has(+ #Job)")).to_be_in_viewport(ratio=1)


def test_filters_live_in_the_url_and_the_theme_is_remembered(page, http):
    failed(http), finished(http, [check()])
    visit(page, http, "/jobs")
    page.get_by_role("button", name="Theme").click()
    page.get_by_label("Verdict").select_option("fail")
    page.get_by_label("Card").fill("h100")
    page.keyboard.press("Enter")

    expect(page).to_have_url(str(http.base_url.join("/jobs?verdict=fail&card=h100")))
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_every_page_keeps_text_as_text_passes_axe_and_fits_a_phone(page, http):
    origin = {"kernel": MARKUP, "repository": MARKUP, "commit": "abcdef1", "pull_request": 1}
    place = {"file": "kernel.py", "line": 1}
    finding = FINDING | {"message": f"{MARKUP} `{MARKUP}`", "hint": MARKUP, "location": place}
    finding |= {"launch": {"file": MARKUP, "line": 1, "source": MARKUP}, "conditions": [MARKUP]}
    finding |= {"mismatch": MISMATCH | {"where": MARKUP}}
    case = CASE | {"id": MARKUP}
    why = {"share_of_limit": 0.5, "limited_by": MARKUP, "launches": [LAUNCH | {"name": MARKUP}]}
    hot = HOT_LINE | {"location": finding["launch"], "stall": MARKUP}
    hostile = {"name": MARKUP, "stalls": {MARKUP: 1}, "lines": [HOT_LINE, hot]}
    checks = [
        check("failed") | {"findings": [finding], "artifacts": {MARKUP: MARKUP}, "notes": [MARKUP]},
        check("skipped") | {"case": case, "reason": MARKUP},
        check("error") | {"mode": "export", "reason": MARKUP},
        bench(timing(60, **why), timing(50, "baseline"), case=case, regression=True),
        check() | {"mode": "profile", "profiles": [PROFILE | hostile]},
    ]
    candidate = CANDIDATE | {"files": {"kernel.py": f"def f(): return 1 # {MARKUP}\n'{MARKUP}"}}
    job_id = finished(
        http, checks, [finding], MARKUP, {"log": MARKUP}, origin=origin, candidate=candidate
    )
    submit(http, token(http, "ci", "submitter"), card=MARKUP, origin=origin)
    loaded = {"job_id": job_id, "load": {"busy": 0.5, "memory_bytes": 1}}
    http.put("/v1/workers/w", json={"slots": [slot("cuda", MARKUP) | loaded]})
    job = f"/jobs/{job_id}"
    history = httpx.URL("/history/kernel", params={"name": MARKUP, "repository": MARKUP})
    paths = ["/", "/jobs", job, f"{job}/checks/1", f"{job}/source?file=kernel.py", "/history"]

    for path in [*paths, history, f"/new?job={job_id}", "/admin", "/docs"]:
        page.emulate_media(color_scheme="light")
        page.set_viewport_size({"width": 1280, "height": 800})
        answer = visit(page, http, path)
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        assert page.locator("#injected, body script").count() == 0, path
        assert (MARKUP in page.locator("main").text_content()) == (path != "/docs"), path
        assert serious(page) == []
        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 360, "height": 800})
        assert serious(page, "color-contrast", "scrollable-region-focusable") == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_each_of_many_points_opens_its_own_job(page, http):
    jobs = [finished(http, [bench(timing(50), regression=n == 30)]) for n in range(60)]
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, http, "/history/kernel?name=kernel.py:rms_norm")

    page.locator(".plot .slower").click()

    assert jobs[30] in page.url


def test_admin_follows_a_draining_worker_and_keeps_what_is_typed(page, http):
    beat(http, "w")
    submit(http)
    lease = claim(http)
    http.put("/v1/workers/w/drain")
    visit(page, http, "/admin")
    page.get_by_label("Name").fill("half a na")
    expect(page.locator("td .state")).to_have_text("draining")

    report(http, lease, ending={})
    beat(http, "w")

    expect(page.locator("td .state")).to_have_text("drained")
    expect(page.get_by_label("Name")).to_have_value("half a na")


def test_the_form_outlasts_a_lab_that_is_away_a_new_session_and_going_back(page, http):
    visit(page, http, "/new")
    page.get_by_label("Source").fill("def softmax(x): ...")
    page.get_by_label("Shapes").fill("3x5")
    expect(page.locator("#commands")).to_contain_text("--shape 3x5")
    run, mistake = page.get_by_role("button", name="Run job"), page.locator("#form-mistake")

    page.evaluate("real = fetch; fetch = () => Promise.reject(new TypeError()); 0")
    run.click()
    expect(mistake).to_contain_text("does not answer")
    page.evaluate("fetch = real; 0")
    page.context.clear_cookies()
    run.click()
    expect(mistake).to_contain_text("signed out")
    page.request.get(str(http.base_url.join("/login?token=secret")))
    run.click()
    page.wait_for_url("**/jobs/*")
    page.go_back()

    expect(page.locator("#commands")).to_contain_text("--shape 3x5")
    assert len(http.get("/v1/jobs").json()["jobs"]) == 1
