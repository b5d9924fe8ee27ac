import re
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient

from kvet_service.app import create_app
from kvet_service.pages.site import create_site
from kvet_service.store import sessions
from tests.pages.visiting import on_both_databases, post, sign_in, sign_in_as, words
from tests.service.acting import beat, submit, token


def routes(http, method):
    paths = create_site(http.app).app.openapi()["paths"]
    return {re.sub(r"{\w+}", "1", path) for path, methods in paths.items() if method in methods}


def test_a_stranger_is_sent_to_sign_in_and_then_back(http, stranger):
    ends = {stranger.get(path).url.path for path in routes(http, "get")}
    form = stranger.get("/jobs?verdict=fail")
    then = form.url.params["next"]

    assert ends == {"/login"}
    assert stranger.post("/login", data={"token": "secret", "next": then}).url == (
        "http://testserver/jobs?verdict=fail"
    )


@pytest.mark.parametrize("then", ["//example.com", "/\\example.com", "https://example.com"])
def test_signing_in_never_leads_to_another_site(stranger, then):
    answer = stranger.post("/login", data={"token": "secret", "next": then}, follow_redirects=False)

    assert answer.headers["location"] == "/"


def test_a_token_may_be_pasted_with_what_surrounds_it(http, stranger):
    def signs_in(typed):
        return stranger.post("/login", data={"token": typed}).url.path == "/"

    assert signs_in(" secret\n")
    assert signs_in("http://127.0.0.1:8000/login?token=secret")
    assert signs_in("export KVET_URL=http://lab KVET_TOKEN='secret'")
    assert not signs_in("secrets")
    refused = stranger.post(
        "/login", data={"token": token(http, "host", "worker")["Authorization"]}
    )
    assert "A worker's token cannot open pages" in words(refused)


def test_behind_tls_the_cookie_and_the_commands_keep_to_it(admin, stranger):
    proxied = {"X-Forwarded-Proto": "https"}

    answer = stranger.get("/login?token=secret", headers=proxied, follow_redirects=False)

    assert {"HttpOnly", "Secure", "SameSite=lax"} < set(answer.headers["set-cookie"].split("; "))
    assert "kvet login https://testserver" in admin.get("/", headers=proxied).text


def test_the_session_opens_pages_but_never_the_api(admin):
    as_token = {"Authorization": f"Bearer {admin.cookies['kvet_session']}"}

    assert admin.get("/openapi.json").json()["info"]["title"] == "kernelvet"
    assert admin.get("/v1/jobs").status_code == 401
    assert admin.post("/v1/jobs").status_code == 401
    assert admin.get("/metrics").status_code == 401
    assert admin.get("/v1/jobs", headers=as_token).status_code == 401


@on_both_databases
def test_a_session_ends_with_its_token_even_if_the_name_returns(http):
    browser = sign_in_as(http, "reviewers", "viewer")
    assert browser.get("/").url.path == "/"

    http.delete("/v1/tokens/reviewers")
    assert browser.get("/").url.path == "/login"
    token(http, "reviewers", "admin")
    assert browser.get("/").url.path == "/login"


def test_a_session_outlives_a_restart_but_not_a_new_admin_token(admin, settings):
    def opens():
        with TestClient(create_app(settings), cookies=admin.cookies) as restarted:
            return restarted.get("/").is_success

    assert opens()
    settings.token = "another"
    assert not opens()


def test_a_session_ends_on_signing_out_or_with_age(http, admin, monkeypatch):
    copy, other = dict(admin.cookies), sign_in(http, "secret")

    post(admin, "/logout")

    assert TestClient(http.app, cookies=copy).get("/").status_code == 401
    assert other.get("/").url.path == "/"
    monkeypatch.setattr(sessions, "LIFE_S", 0)
    assert other.get("/").url.path == "/login"


def test_no_form_is_taken_from_another_site(http, admin, stranger):
    forms = routes(http, "post") - {"/login"}
    key = re.search(r'name="form_key" value="(\w+)"', sign_in(http, "secret").get("/").text)[1]

    assert "/new" in forms
    for fields in ({}, {"form_key": key}):
        assert {admin.post(path, data=fields).status_code for path in forms} == {403}
    for headers in ({"Sec-Fetch-Site": "same-site"}, {"Origin": "http://testserver:81"}):
        assert stranger.post("/login", data={"token": "secret"}, headers=headers).status_code == 403
    stranger.get("/login?token=secret", headers={"Sec-Fetch-Site": "cross-site"})
    assert not stranger.cookies


@pytest.mark.parametrize(
    ("role", "statuses"),
    [("viewer", [403, 403, 403, 403, 403]), ("submitter", [200, 200, 403, 403, 403])],
)
def test_forms_keep_to_the_roles(http, role, statuses):
    browser, job_id = sign_in_as(http, "someone", role), submit(http)

    answers = [
        post(browser, "/new", kernel="own"),
        post(browser, f"/jobs/{job_id}/rerun"),
        post(browser, f"/jobs/{job_id}/cancel"),
        browser.get("/admin"),
        post(browser, "/admin/tokens", name="more", role="admin"),
    ]

    assert [answer.status_code for answer in answers] == statuses
    assert post(browser, "/admin/drain", worker="w").status_code == 403
    assert post(browser, "/admin/tokens/revoke", name="someone").status_code == 403


def test_an_admin_makes_and_revokes_tokens(http, admin):
    made = post(admin, "/admin/tokens", name=" ci ", role="viewer")
    secret = re.search(r"kvet_[0-9a-f]+", made.text)[0]
    as_ci = {"Authorization": f"Bearer {secret}"}
    wrong = post(admin, "/admin/tokens", name="two words", role="worker")

    assert http.get("/v1/tokens/me", headers=as_ci).json() == {"name": "ci", "role": "viewer"}
    assert secret not in admin.get("/admin").text
    assert 'aria-invalid="true" value="two words"' in wrong.text
    assert "this name exists" in words(post(admin, "/admin/tokens", name="ci", role="admin"))
    assert "this name exists: ci" in words(post(admin, "/admin/tokens", name="CI", role="admin"))
    assert admin.get(made.url).status_code == 200
    post(admin, "/admin/tokens/revoke", name="ci")
    assert http.get("/v1/jobs", headers=as_ci).status_code == 401


def test_an_admin_drains_and_resumes_a_worker(http, admin):
    beat(http, "host")

    post(admin, "/admin/drain", worker="host", drain="")
    assert http.get("/v1/workers").json()[0]["draining"]
    post(admin, "/admin/drain", worker="host", resume="")
    assert not http.get("/v1/workers").json()[0]["draining"]


def test_starting_the_service_loads_nothing_of_the_pages():
    script = (
        "import sys; from fastapi.testclient import TestClient\n"
        "from kvet_service.app import ServiceSettings, create_app\n"
        "TestClient(create_app(ServiceSettings())).get('/v1/jobs'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "kvet_service.pages.gateway" in loaded
    assert not {"jinja2", "kvet_service.pages.site"} & set(loaded)
