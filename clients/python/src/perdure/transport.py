"""Requests to one server, with the retry rules of src/client/transport.ts."""

import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

import httpx

AWAY = (0, 502, 503, 504)
# Seconds. Less than a proxy waits for an answer.
LONG_WAIT = 25
# A stream has a heartbeat every 15 seconds, and a wait for a result is simply made again.
TIMEOUT = httpx.Timeout(60, connect=10)


class PerdureError(Exception):
    """An error with a stable `code`, whose message names the cause and the remedy."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class ServerError(PerdureError):
    """The server's refusal. `status` is 0 if it could not be reached."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(code, message)
        self.status = status


class Transport:
    def __init__(self, url: str, token: str | Callable[[], str] | None, retries: int, http: httpx.Client) -> None:
        try:
            parsed = httpx.URL(url)
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise PerdureError("invalid-url", "The server's URL cannot be used. Give one like http://127.0.0.1:7373.")
        self._url = url.rstrip("/")
        self._token = token
        self._retries = retries
        self._http = http

    def json(self, method: str, path: list[str], **call: Any) -> Any:
        response = self.send(method, path, **call)
        try:
            return response.json()
        except ValueError as cause:
            message = f"The answer of {self._url} is not JSON. Is that where perdure serve runs?"
            raise ServerError(response.status_code, "unexpected", message) from cause

    def send(
        self,
        method: str,
        path: list[str],
        *,
        body: Mapping[str, object] | None = None,
        query: Mapping[str, Any] | None = None,
        key: str | None = None,
        waits: bool = False,
        stream: bool = False,
    ) -> httpx.Response:
        """`key` makes a POST safe to repeat. With `waits`, giving up after a long wait counts as no failed try."""
        repeatable = method in ("GET", "PUT") or key is not None
        tries = 0
        while True:
            began = time.monotonic()
            try:
                return self._once(self._request(method, path, body, query or {}, key), stream)
            except ServerError as error:
                if waits and time.monotonic() - began > LONG_WAIT:
                    tries = 0
                if not (error.status in AWAY and repeatable and tries < self._retries):
                    raise
            time.sleep(min(0.1 * 2**tries, 8))
            tries += 1

    def _request(
        self, method: str, path: list[str], body: Mapping[str, object] | None, query: Mapping[str, Any], key: str | None
    ) -> httpx.Request:
        # A URL resolves dots even when they are escaped, which would aim the request at another route.
        if any(part in ("", ".", "..") or any("\ud800" <= char <= "\udfff" for char in part) for part in path):
            raise PerdureError("invalid-name", "A name is empty, only dots, or not whole Unicode. Choose another.")
        token = self._token() if callable(self._token) else self._token
        headers = given({"authorization": token and f"Bearer {token.strip()}", "idempotency-key": key})
        if not all(value.isascii() and value.isprintable() and value == value.strip() for value in headers.values()):
            raise PerdureError("invalid-request", "No header can carry the token or the id. Keep to visible ASCII.")
        url = f"{self._url}/v1/{'/'.join(quote(part, safe='') for part in path)}"
        return self._http.build_request(method, url, params=given(query), json=body, headers=headers, timeout=TIMEOUT)

    def _once(self, request: httpx.Request, stream: bool) -> httpx.Response:
        try:
            response = self._http.send(request, stream=stream)
            if response.is_success:
                return response
            response.read()
        except httpx.RequestError as cause:
            message = f"Cannot reach {self._url}: {cause}. Is perdure serve running?"
            raise ServerError(0, "unreachable", message) from cause
        try:
            problem = response.json()["error"]
            code, message = problem["code"], problem["message"]
        except (ValueError, KeyError, TypeError):
            code, message = "unexpected", f"{self._url} answered {response.status_code}."
        raise ServerError(response.status_code, code, message)


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}
