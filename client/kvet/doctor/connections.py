"""Whether the lab, broker and database that are set answer."""

from urllib.parse import urlsplit

from kvet.client import Client
from kvet.doctor.diagnosis import Diagnosis
from kvet.errors import LabError


def lab() -> Diagnosis:
    try:
        with Client() as client:
            if not (url := client.url):
                return Diagnosis("lab", "ok", "embedded, with no KVET_URL or `kvet login`")
            online = sum(worker.online for worker in client.workers())
    except OSError as error:
        return Diagnosis("lab", "problem", str(error), "Set KVET_URL and KVET_TOKEN instead.")
    except ValueError:
        return Diagnosis("lab", "problem", "what answers is not a lab", "Check KVET_URL.")
    except LabError as error:
        if error.status == 403:  # known, but its role may not list workers
            return Diagnosis("lab", "ok", f"{url} takes the token")
        remedy = (
            "Set KVET_TOKEN. An admin makes one with `kvet token create NAME`."
            if error.status == 401
            else "Check KVET_URL, that `kvet serve` or `kvet up` runs there, and its /healthz."
        )
        return Diagnosis("lab", "problem", str(error), remedy)
    if not online:
        remedy = "Start `kvet worker` on a GPU host."
        return Diagnosis("lab", "limit", f"{url} has no worker online", remedy)
    return Diagnosis("lab", "ok", f"{url}, workers online: {online}")


def broker(url: str) -> Diagnosis:
    from kombu import Connection

    timeouts = {"socket_timeout": 5, "socket_connect_timeout": 5}
    try:
        with Connection(url, transport_options=timeouts) as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:
        remedy = "Check KVET_BROKER_URL and its password, and that Redis lets this host in."
        return Diagnosis("broker", "problem", _cause(error, url), remedy)
    return Diagnosis("broker", "ok", "it answers")


def database(url: str) -> Diagnosis:
    from kvet_service.store.database import Database

    try:
        Database(url).ping()
    except ImportError as error:
        return Diagnosis("database", "problem", str(error), 'Run `pip install ".[postgres]"`.')
    except Exception as error:
        remedy = "Check KVET_DATABASE_URL and its password, and that the database exists."
        return Diagnosis("database", "problem", _cause(error, url), remedy)
    return Diagnosis("database", "ok", "it answers")


def _cause(error: Exception, url: str) -> str:
    """Without the password: people paste this report."""
    text = str(error).partition("\n")[0].replace(url, "the URL")
    try:
        password = urlsplit(url).password
    except ValueError:
        return "the URL is malformed"
    return text.replace(password, "***") if password else text
