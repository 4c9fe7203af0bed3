"""The one redactor that every log line, error and notification passes.

It is the core's only process-wide state: a secret that one agent revealed to this
process must not leave through another agent's log.
"""

import json
import re
import threading
from typing import Any
from urllib.parse import quote, quote_plus, unquote, urlsplit

MASK = "[redacted]"
SHORTEST_SECRET = 4
# Shorter paths are route names such as /rpc or /v1, not keys.
SHORTEST_URL_KEY = 12
# A message may quote only the start of a long value, so that start is masked too.
HEAD_CHARACTERS = 20
# A shorter text may occur by coincidence in a field's name, or as a line of a multi-line secret.
MIN_DISTINCTIVE_LENGTH = 12

# It stops at a double quote, so that it never spans two strings of a JSON document.
_URL_CREDENTIALS = re.compile(r'(?<=://)[^/\s@"]{1,512}@')
# Longer than any word in a host name: some providers put the key in a subdomain or the user name.
_AUTHORITY_KEY = re.compile(r"[A-Za-z0-9]{20,}")
_CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)

_lock = threading.Lock()
# In lower case: each spelling of a secret, and the start by which it is spotted.
_spellings: dict[str, str] = {}


def conceal(secret: str) -> None:
    """Mask `secret` from now on, in any letter case, and as JSON, `repr` or a URL quotes it."""
    global _spellings
    bare = secret.strip().removeprefix("0x").removeprefix("0X")
    if len(bare) < SHORTEST_SECRET:
        return
    quoted = json.dumps(bare), json.dumps(bare, ensure_ascii=False), repr(bare)
    encoded = (encode(bare, safe="", errors="replace") for encode in (quote, quote_plus))
    # The host relays a job's output line by line.
    lines = [line for line in map(str.strip, bare.split("\n")) if _is_distinctive(line)]
    spellings = {each.lower() for each in (bare, *(q[1:-1] for q in quoted), *encoded, *lines)}
    # Replaced, not changed, since other threads read it without the lock.
    with _lock:
        _spellings = _spellings | {each: _head(each) for each in spellings}


def _is_distinctive(text: str) -> bool:
    return len(text) >= MIN_DISTINCTIVE_LENGTH


def _head(secret: str) -> str:
    head = secret[:HEAD_CHARACTERS]
    # A head such as 0000… says nothing of the secret, and would match much else.
    return secret if len(secret) < 32 or len(set(head)) < 7 or "://" in head else head


def conceal_url(url: str) -> None:
    """Mask the parts of `url` where providers put keys."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        conceal(url)
        return
    for secret in (parts.password or "", *_AUTHORITY_KEY.findall(parts.netloc)):
        conceal(secret)
        conceal(unquote(secret))
    if parts.scheme and not parts.netloc and parts.path.startswith("/"):
        # With no host it names a file, whose path later messages must be able to show.
        parts = parts._replace(path="")
    pieces = [parts.path.strip("/"), *re.split(r"[/&=]", f"{parts.path}/{parts.query}")]
    for piece in pieces:
        if len(piece) >= SHORTEST_URL_KEY:
            conceal(piece)
            conceal(unquote(piece))
    conceal(parts.query)


def redact(text: str) -> str:
    """Return `text` without known secrets or credentials in URLs."""
    return _mask_secrets(text, SHORTEST_SECRET)


def _mask_secrets(text: str, min_secret_length: int) -> str:
    folded = text.lower()
    if present := [
        (secret, head)
        for secret, head in _spellings.items()
        if head in folded and len(secret) >= min_secret_length
    ]:
        whole = sorted((re.escape(secret) for secret, _ in present), key=len, reverse=True)
        cut = [rf"{re.escape(head)}\w*" for secret, head in present if head != secret]
        text = re.sub("|".join(whole + cut), MASK, text, flags=re.IGNORECASE)
    return _URL_CREDENTIALS.sub(f"{MASK}@", text)


def redact_values(value: Any) -> Any:
    """Redact every string in a JSON-like value. A short secret never alters a field's name."""
    match value:
        case str():
            return redact(value)
        case dict():
            return {_redact_key(key): redact_values(item) for key, item in value.items()}
        case list() | tuple():
            return [redact_values(item) for item in value]
    return value


def _redact_key(key: object) -> object:
    return _mask_secrets(key, MIN_DISTINCTIVE_LENGTH) if isinstance(key, str) else key


def printable(text: str) -> str:
    """Escape what a terminal would obey, so that a token's name stays text."""
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
