from kvet_service.pages.site import HEADERS
from tests.pages.visiting import words
from tests.service.acting import only_on


@only_on("postgres")
def test_without_its_database_the_lab_answers_a_browser_with_a_page(http, admin, postgres_server):
    postgres_server.stop()
    try:
        pages = [admin.get("/jobs"), admin.post("/login", data={"token": "other"})]
        others = [
            http.get("/v1/jobs", headers={"Accept": "text/html"}),
            admin.get("/openapi.json", headers={"Accept": "*/*"}),
        ]
    finally:
        postgres_server.start()

    for answer in pages + others:
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
    for page in pages:
        assert "503 Service Unavailable The lab's database does not answer" in words(page)
        assert {name: page.headers[name] for name in HEADERS} == HEADERS
    for answer in others:
        assert "database does not answer" in answer.json()["detail"]
    assert admin.get("/jobs").status_code == 200
