"""What a worker would send."""

from kvet_schemas.requests import JobRequest

SMALL = {"shapes": ["2x4"], "dtypes": ["fp32"], "modes": ["eager"]}
CASE = JobRequest(**SMALL).named_cases()[0].model_dump(mode="json")


def slot(device="cpu"):
    versions = dict.fromkeys(["torch", "triton", "python", "kernelvet"], "1")
    environment = {"device": device, "card": "card", "memory_bytes": 1, "multiprocessors": 1}
    environment |= {"interpreter": device == "cpu", **versions}
    return {"index": 0, "environment": environment, "modes": ["eager"]}


def check(outcome="passed"):
    return {"mode": "eager", "case": CASE, "outcome": outcome}


def submit(http, headers=None, **fields):
    return http.post("/v1/jobs", json=SMALL | fields, headers=headers).json()["id"]


def claim(http, worker="w", device="cpu"):
    return http.post(f"/v1/workers/{worker}/claim", json={"slot": slot(device)}).json()


def report(http, lease, worker="w", **fields):
    path = f"/v1/workers/{worker}/jobs/{lease['job_id']}"
    return http.post(path, json={"fence": lease["fence"], **fields})


def token(http, name, role):
    secret = http.post("/v1/tokens", json={"name": name, "role": role}).json()["secret"]
    return {"Authorization": f"Bearer {secret}"}
