"""How workers and clients reach a lab."""

import httpx


def connect(url: str, headers: dict[str, str]) -> httpx.Client:
    # A proxy from the environment is never the way to this machine.
    remote = httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1")
    return httpx.Client(base_url=url, headers=headers, timeout=30, trust_env=remote)
