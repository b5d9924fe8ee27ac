"""Writes frozen/. It runs in a checkout of the release, never in today's: see README.md."""

import importlib
import inspect
import json
import os
import pkgutil
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import typing
from pathlib import Path
from unittest import mock

import torch
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from kvet_workers.lab_client import LabClient
from pydantic import BaseModel

import kvet_schemas
from kvet import Client
from kvet.embedded import EmbeddedLab
from kvet.testing import capture
from kvet_service.settings import ServiceSettings
from kvet_service.store import pruning
from kvet_service.store.database import Database
from kvet_service.store.tables import Table
from tests.github import scene, stand_in
from tests.github.git_repository import GitRepository
from tests.helpers import ROOT, written
from tests.pages.visiting import sign_in
from tests.processes import kvet
from tests.release.surface import surface
from tests.service import postgres

FROZEN = Path(__file__).with_name("frozen")
SMALL = {"shapes": ["2x4"], "dtypes": ["fp32"], "modes": ["eager"]}
REPRO_LINES = 12


def main(work):
    data, project = work / "data", work / "project"
    os.environ |= {"KVET_DATA_DIR": str(work / "user"), "no_proxy": "127.0.0.1"}
    settings = ServiceSettings(data_dir=data, token="secret")
    shutil.copytree(FROZEN / "project", project)
    x = torch.arange(33.0).reshape(3, 11)[:, 3:]
    capture(project / "step.safetensors", x=x, weight=torch.ones(8), eps=1e-5, grad=x / 8)
    with EmbeddedLab(settings) as lab, recorded_worker() as sent:
        lab.work("cpu", worker_name="released", slots=1, spares=1)
        with Client(*lab.serve()) as client:
            roles = {"ada": "submitter", "eve": "viewer", "rack": "worker", "root": "admin"}
            tokens = {name: client.make_token(name, role).secret for name, role in roles.items()}
            run_jobs(client, Database(settings.url()))
            use_the_command(project, lab.url, tokens["ada"])
            worker = {"row": client.workers()[0].model_dump(mode="json")}
    review = leave_a_review_running(settings, work)
    browser = sign_in(review.http, tokens["eve"])
    review.http.put("/v1/workers/released", json=worker["row"]).raise_for_status()
    review.http.put("/v1/workers/released/drain").raise_for_status()

    for name in ("kvet.toml", "step.safetensors"):
        shutil.copy(project / name, FROZEN / "project")
    shutil.copy(work / "user/login.json", FROZEN)
    shutil.copy(next((work / "user/last-failed").iterdir()), FROZEN / "last-failed.json")
    save("secrets.json", {"tokens": tokens, "cookies": dict(browser.cookies)})
    save("jobs.json", review.http.get("/v1/jobs").json())
    save("worker.json", messages_of_a_failed_job(sent))
    github = review.github
    state = {"pull": github.pulls[1], "checks": github.checks, "comments": github.comments}
    save("github.json", state | {"git": github.git.git("fast-export", "--all").decode()})
    save("openapi.json", browser.get("/openapi.json").json(), depth=3)
    save("surface.json", surface(python_names()), depth=1)
    save_database(data / "kvet.db")
    github.close()


def run_jobs(client, database):
    client.check(written("", "right"), **SMALL)
    pruning.prune(database, float("inf"))
    client.check(**SMALL | {"modes": ["bounds", "eager", "export", "memcheck"]})
    client.check(written("import missing"), **SMALL)
    slow = written("def rms_norm(x, weight, eps): return [right(x, weight) for _ in range(9)][0]")
    timed = {"modes": ["bench"], "baseline": written("", "right"), "origin": {"kernel": "timed"}}
    client.check(slow, **SMALL | timed)
    generated = {"suite": "quick", "modes": ["eager"], "intent": {"dtypes": ["bf16"]}}
    client.check(written("", "right"), **generated)
    client.cancel(client.submit(card="H100", priority="low", **SMALL).id)
    client.submit(card="H100", idempotency_key="nightly", **SMALL)


def use_the_command(project, url, token):
    def run(code, *args, **env):
        done = kvet(*args, cwd=project, **env)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    run(0, "login", url, KVET_TOKEN=token)
    run(0, "pin", json.loads(run(1, "check", "widest", "--json"))["id"])
    run(1, "check")
    run(1, "check", "widest", "--arg", "most=2", "--seed", "7", "--shape", "3x4")


def recorded_worker():
    return mock.patch.object(LabClient, "_send", autospec=True, side_effect=LabClient._send)


def messages_of_a_failed_job(sent):
    calls = [(c.args[2], json.loads(c.args[3].model_dump_json())) for c in sent.call_args_list]
    path = next(path for path, body in calls if '"out_of_bounds"' in json.dumps(body))
    reports = [body for to, body in calls if to == path and (body["checks"] or body["ending"])]
    reports[-1]["ending"]["repro"] = cut(reports[-1]["ending"]["repro"])
    return {
        "heartbeat": next(body for _, body in calls if "slots" in body),
        "claim": next(body for _, body in calls if "slot" in body),
        "job_id": path.rpartition("/")[2],
        "reports": reports,
    }


def leave_a_review_running(settings, work):
    """One commit has failed. The next has a job, a write and a comment that all still wait."""
    key, clock = rsa.generate_private_key(65537, 2048), scene.Clock()
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL)
    (work / "key.pem").write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
    github = stand_in.StandIn(GitRepository(work / "git"), key.public_key(), clock)
    os.environ |= {
        "KVET_GITHUB_API_URL": github.url,
        "KVET_GITHUB_APP_ID": str(stand_in.APP),
        "KVET_GITHUB_PRIVATE_KEY_FILE": str(work / "key.pem"),
        "KVET_GITHUB_WEBHOOK_SECRET": scene.SECRET,
        "KVET_GITHUB_REPOSITORIES": "acme/*",
    }
    review = scene.Scene(github, settings, clock)
    review.land(scene.FILES)
    review.push({"k.py": scene.FAULTY})
    review.work()
    review.push({"k.py": scene.RIGHT + "mended = 1\n"})
    review.settle()
    github.faults.append(stand_in.Fault("create_comment", 502))
    review.say("/kvet walk")
    review.settle()
    review.say("/kvet run --shape 3x4")
    assert not github.breaches
    return review


def python_names():
    """The names that the packages offer, and the models, each with its methods and properties."""
    found = {}
    for module in map(importlib.import_module, ["kvet", "kvet.testing", "kvet_kernels"]):
        found |= {f"{module.__name__}:{name}": getattr(module, name) for name in module.__all__}
    schemas = pkgutil.walk_packages(kvet_schemas.__path__, "kvet_schemas.")
    homes = ["kvet.client", "kvet_kernels.module", "kvet_kernels.ops", "kvet_kernels.references"]
    for module in map(importlib.import_module, [*homes, *(about.name for about in schemas)]):
        for name, thing in vars(module).items():
            is_own = re.search(rf"^(class |def )?{name}\b", inspect.getsource(module), re.M)
            is_model = inspect.isclass(thing) and issubclass(thing, BaseModel)
            is_code = inspect.isclass(thing) or inspect.isfunction(thing)
            offered = is_code if module.__name__ in homes else is_model
            is_choice = typing.get_origin(thing) is typing.Literal
            if is_own and not name.startswith("_") and (offered or is_choice):
                found[f"{module.__name__}:{name}"] = thing
    for name, thing in list(found.items()):
        if inspect.isclass(thing):
            members = [m for m in vars(thing) if m == "__init__" or not m.startswith("_")]
            found |= {f"{name}.{member}": None for member in members if member != "model_config"}
    return list(found)


def save_database(file):
    with sqlite3.connect(file) as sqlite:
        made = sqlite.execute("SELECT sql FROM sqlite_master WHERE sql NOT LIKE '%sqlite_seq%'")
        save_sql("sqlite.sql", [sql for (sql,) in made])
    with postgres.postgres() as server:
        Database(url := server.emptied()).migrate()
        dump = [postgres.programs() / "pg_dump", "--schema-only", "--no-owner", "--no-acl", url]
        text = re.sub(r"^(--|\\).*", "", subprocess.check_output(dump, text=True), flags=re.M)
        pattern = r"\s*(CREATE|ALTER) (TABLE|SEQUENCE|INDEX)"
        save_sql("postgres.sql", [sql for sql in text.split(";") if re.match(pattern, sql)])
    with Database(f"sqlite:///{file}").engine.connect() as connection:
        version = connection.exec_driver_sql("SELECT * FROM alembic_version")
        rows = {"alembic_version": [dict(row) for row in version.mappings()]}
        for table in Table.metadata.sorted_tables:
            rows[table.name] = [dict(row) for row in connection.execute(table.select()).mappings()]
    for job in rows["jobs"]:
        job["repro"] = job["repro"] and cut(job["repro"])
    assert all(rows.values()), "a table is empty"
    save("rows.json", rows)


def cut(script):
    return "".join(script.splitlines(keepends=True)[:REPRO_LINES])


def save_sql(name, statements):
    (FROZEN / name).write_text("".join(" ".join(sql.split()) + ";\n" for sql in statements))


def save(name, value, depth=2):
    text = lines(value, depth) + "\n"
    for path, stand_in_path in [(ROOT, "/opt/kernelvet"), (sys.prefix, "/opt/venv")]:
        text = text.replace(str(path), stand_in_path)
    (FROZEN / name).write_text(text)


def lines(value, depth):
    """JSON with one line for each thing at that depth."""
    if depth and value and isinstance(value, dict):
        parts = (f"{json.dumps(key)}: {lines(item, depth - 1)}" for key, item in value.items())
        return "{\n" + ",\n".join(parts) + "\n}"
    if depth and value and isinstance(value, list):
        return "[\n" + ",\n".join(lines(item, depth - 1) for item in value) + "\n]"
    return json.dumps(value)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
