"""The lab that `kvet login` remembers."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple


class Login(NamedTuple):
    url: str = ""
    token: str = ""


def file() -> Path:
    from kvet_service.settings import data_dir

    return data_dir() / "login.json"


def remembered() -> Login:
    try:
        saved = json.loads(file().read_bytes())
        return Login(str(saved["url"]), str(saved["token"]))
    except (FileNotFoundError, NotADirectoryError):
        return Login()
    except (ValueError, KeyError, TypeError):
        raise OSError(f"{file()} is damaged; run `kvet login` or `kvet logout`") from None


def remember(login: Login) -> None:
    file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A temporary file is its owner's alone from the start.
    with tempfile.NamedTemporaryFile("w", dir=file().parent, delete=False) as draft:
        json.dump(login._asdict(), draft)
    Path(draft.name).replace(file())


def forget() -> None:
    file().unlink(missing_ok=True)


def resolve(url: str, token: str) -> Login:
    """Fills in what is not given. The remembered token goes to no other lab than its own."""
    if url and token:
        return Login(whole_url(url), token)
    saved = remembered()
    url = whole_url(url) if url else saved.url
    return Login(url, token or (saved.token if url == saved.url else ""))


def whole_url(typed: str) -> str:
    return (typed if "://" in typed else f"http://{typed}").rstrip("/")
