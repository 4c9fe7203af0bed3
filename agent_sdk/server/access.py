"""Who may ask what: the token, the log-in cookie, and the checks that every request passes."""

import hmac
import ipaddress
import secrets
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_sdk.home import Home
from agent_sdk.toml_files import read_text
from agent_sdk_core import ConfigurationError, conceal

MAX_BODY_BYTES = 256 * 2**10
CLOCK_TOLERANCE_SECONDS = 600
LOG_IN_SECONDS = 7 * 86_400
SHORTEST_NETWORK_TOKEN = 16
OPEN_PATHS = ("/login", "/health")
ASSETS = "/static/"

HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    # With no-referrer, browsers would send our own forms with a null Origin.
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


def host_token(home: Home) -> tuple[str, str]:
    """The token, and where its owner finds it. One is made if none is set."""
    if token := home.config.get("TOKEN"):
        return token, "AGENT_SDK_TOKEN"
    file = home.folder / "token"
    file.touch(mode=0o600)
    if not (token := read_text(file).strip()):
        token = secrets.token_urlsafe(32)
        file.write_text(f"{token}\n", encoding="utf-8")
    conceal(token)
    return token, str(file)


class Access:
    def __init__(self, token: str, address: str, port: int, names: Sequence[str]) -> None:
        self.is_loopback = ipaddress.ip_address(address).is_loopback
        if not self.is_loopback and len(token) < SHORTEST_NETWORK_TOKEN:
            raise ConfigurationError(
                f"On a network, the token needs at least {SHORTEST_NETWORK_TOKEN} characters. "
                "Unset AGENT_SDK_TOKEN to have one made."
            )
        self._token = token.encode()
        self._names = {"localhost", *(_host_name(name.rpartition("//")[2]) for name in names)} - {
            ""
        }
        # Browsers share cookies between the ports of one machine.
        self.cookie = f"agent_sdk_{port}"

    def is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), self._token)

    def new_pass(self) -> str:
        """A cookie's value. It does not hold the token, and a new token ends it."""
        return self._pass(int(time.time()) + LOG_IN_SECONDS)

    def _pass(self, expiry: int) -> str:
        return f"{expiry}.{hmac.digest(self._token, f'log-in/{expiry}'.encode(), 'sha256').hex()}"

    def admits(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.is_token(given)
        cookie = request.cookies.get(self.cookie, "")
        expiry = cookie.partition(".")[0]
        if not (cookie.isascii() and expiry.isdecimal() and len(expiry) < 12):
            return False
        # The upper bound ends a log-in that was issued while the clock was ahead.
        is_current = 0 < int(expiry) - time.time() <= LOG_IN_SECONDS + CLOCK_TOLERANCE_SECONDS
        return is_current and hmac.compare_digest(cookie, self._pass(int(expiry)))

    def is_our_host(self, header: str) -> bool:
        """A stranger's name that resolves to us would let its pages read ours."""
        if (name := _host_name(header)) in self._names:
            return True
        try:
            return ipaddress.ip_address(name).is_loopback or not self.is_loopback
        except ValueError:
            return False


def _host_name(authority: str) -> str:
    try:
        return "" if "@" in authority else urlsplit(f"//{authority.strip()}").hostname or ""
    except ValueError:
        return ""


def _is_cross_site(headers: Headers) -> bool:
    """Another port of this machine counts as another site."""
    if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        return True
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers["host"].lower()


def error_reply(status: int, code: str, message: str, **facts: object) -> JSONResponse:
    challenge = {"www-authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": message, "code": code, **facts}, status, challenge)


def is_for_a_program(request: Request) -> bool:
    return str(request.scope["path"]).startswith(("/api/", "/metrics"))


class Guard:
    """Stands before the router, so that a route is closed unless it is named here as open."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caching = "no-cache" if scope["path"].startswith(ASSETS) else "no-store"
        added = [
            (k.encode(), v.encode()) for k, v in (HEADERS | {"cache-control": caching}).items()
        ]

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        await (self._refusal(Request(scope)) or self._app)(scope, receive, send_guarded)

    def _refusal(self, request: Request) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        is_read = request.method in ("GET", "HEAD")
        if not self._access.is_our_host(headers.get("host", "")):
            remedy = "To use this name, start the host with --allow-host NAME."
            return error_reply(400, code="foreign_host", message=f"Unknown Host header. {remedy}")
        if not is_read and _is_cross_site(headers):
            return error_reply(403, code="cross_site", message="Another site may not ask this.")
        if not (path in OPEN_PATHS or path.startswith(ASSETS) or self._access.admits(request)):
            if is_read and not is_for_a_program(request) and "html" in headers.get("accept", ""):
                return RedirectResponse("/login", 303)
            remedy = "Log in, or send the header `Authorization: Bearer TOKEN`."
            return error_reply(401, code="unauthorized", message=remedy)
        if "transfer-encoding" in headers:
            return error_reply(411, code="length_required", message="Send a Content-Length.")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return error_reply(413, code="request_too_large", message="The limit is 256 KiB.")
        return None
