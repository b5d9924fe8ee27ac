"""How GitHub and the App prove themselves to each other."""

import hmac
from functools import lru_cache
from typing import Any

# GitHub allows ten minutes, by a clock that may differ from ours.
BACKDATED_S, LASTS_S = 60, 480


def is_signed(body: bytes, signature: str, secret: str) -> bool:
    expected = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
    return hmac.compare_digest(expected.encode(), signature.encode())


def app_token(app_id: int, key: bytes, now: float) -> str:
    import jwt  # a lab without the bot need not have `cryptography`

    claims = {"iss": str(app_id), "iat": int(now) - BACKDATED_S, "exp": int(now) + LASTS_S}
    try:
        return jwt.encode(claims, _loaded(key), "RS256")
    except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
        raise ValueError("it must hold the App's private RSA key, as PEM") from None


@lru_cache(maxsize=1)
def _loaded(key: bytes) -> Any:
    """Loading a key checks it, which takes far longer than signing."""
    import jwt

    return jwt.get_algorithm_by_name("RS256").prepare_key(key)
