"""HTTP to one server: its key, its refusals, and trying again when it is busy."""

import contextlib
import ipaddress
import itertools
import json
import os
import re
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, NamedTuple

import httpx
import numpy as np

from tilemul_core.errors import Error, InvalidOption, TimedOut, Unauthorized, quote

from ._bodies import Body
from ._problems import Unreachable, error_from
from ._transport import Progress, Value

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 2  # The server drops a connection after 5, and a request must not meet that moment.
_MAX_PAUSE_SECONDS = 60


class Response(NamedTuple):
    media_type: str
    content: memoryview
    """Writable, so that arrays can be left where they arrived."""


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float | None, retries: int, on_progress: Progress):
        address, key = _address(str(url)), (api_key or "").strip()
        if not key.isprintable():
            raise InvalidOption("the API key holds a line break or another character that cannot be sent")
        if key and address.userinfo:
            raise InvalidOption("the API key and the address's password need the same header; give only one", "url")
        # A proxy cannot reach this machine's loopback, and it would see a secret that is sent without TLS.
        is_direct = _is_this_machine(address.host) or (bool(key or address.userinfo) and address.scheme == "http")
        self.url, self._retries, self._on_progress = str(address.copy_with(userinfo=b"")), retries, on_progress
        self._open = partial(_http_client, address, key, timeout, is_direct)
        self._http, self._process = self._open(), os.getpid()

    def close(self) -> None:
        self._http.close()

    def json(self, method: str, path: str, read: Callable[[Any], Value], **query: Any) -> Value:
        return self.parsed(self.send(method, path, query), read)

    def parsed(self, response: Response, read: Callable[[Any], Value]) -> Value:
        try:
            return read(json.loads(bytes(response.content)))
        except (AttributeError, KeyError, TypeError, ValueError):
            start = quote(bytes(response.content[:60]))
            raise Unreachable(f"{self.url} is no tilemul server of this version: it sent {start}") from None

    def send(
        self, method: str, path: str, query: Mapping[str, Any], body: Body | None = None, **headers: str
    ) -> Response:
        if self._http.is_closed:
            raise Error("the client is closed")
        if self._process != os.getpid():  # On its parent's sockets, a forked child could get the parent's replies.
            self._http, self._process = self._open(), os.getpid()
        headers |= {"Accept-Encoding": "identity"} | ({} if body is None else body.headers)
        for attempt in itertools.count():
            chunks = None if body is None else body.chunks(self._on_progress)
            try:
                with self._http.stream(method, path, params=query, content=chunks, headers=headers) as response:
                    if response.is_success:
                        media_type = response.headers.get("Content-Type", "").partition(";")[0]
                        return Response(media_type, self._receive(response, is_shown=body is not None))
                    response.read()
            except httpx.ReadTimeout:
                raise TimedOut(f"{self.url} sent nothing for {self._http.timeout.read:g} seconds") from None
            except httpx.RequestError as error:
                raise Unreachable(f"cannot reach {self.url}: {str(error) or type(error).__name__}") from None
            if response.status_code != 503 or attempt >= self._retries:
                break
            time.sleep(_pause(response.headers.get("Retry-After", "")))
        raise self._refusal(response)

    def _receive(self, response: httpx.Response, is_shown: bool) -> memoryview:
        if "Content-Length" not in response.headers or "Content-Encoding" in response.headers:
            return memoryview(bytearray(response.read()))
        content, filled = np.empty(int(response.headers["Content-Length"]), np.uint8).data, 0
        for chunk in response.iter_raw():
            content[filled : (filled := filled + len(chunk))] = chunk
            if is_shown:
                self._on_progress("download", filled / len(content))
        return content

    def _refusal(self, response: httpx.Response) -> Error:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            error = error_from(response.json())
            if isinstance(error, Unauthorized):  # The server speaks of a header, which is not the caller's to write.
                return Unauthorized("the API key is missing or wrong; give it as api_key, or to a command as --api-key")
            return error
        detail = f"{self.url} answered {response.status_code} {response.reason_phrase}"
        if response.has_redirect_location:
            detail += f", pointing to {quote(response.headers['Location'], 200)}; redirects are not followed"
        return error_from({"status": response.status_code, "code": "unexpected-reply", "detail": detail})


def _http_client(address: httpx.URL, key: str, timeout: float | None, is_direct: bool) -> httpx.Client:
    verify = address.scheme == "https"  # Loading certificates takes longer than most calls.
    limits = httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS)
    try:
        return httpx.Client(
            base_url=address.copy_with(userinfo=b""),  # httpx logs each request's address.
            auth=(address.username, address.password) if address.userinfo else None,
            headers={b"Authorization": f"Bearer {key}".encode()} if key else {},
            timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
            limits=limits,
            transport=httpx.HTTPTransport(verify=verify, limits=limits) if is_direct else None,
            follow_redirects=False,
        )
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
        raise Unreachable(f"the environment's proxy or certificate settings cannot be used: {error}") from None


def _address(url: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, UnicodeError):
        address = httpx.URL(url.strip() if "://" in url else f"http://{url.strip()}")
        if address.scheme in ("http", "https") and address.host and (address.port or 0) < 2**16 and not address.query:
            return address
    shown = re.sub(r"(?s)(?<=\?).+", "…", re.sub(r"(?s)^(\w+://)?.*@", r"\1…@", url))  # Either may hold a secret.
    raise InvalidOption(f"{quote(shown)} is not an address such as http://127.0.0.1:8000", "url")


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _pause(retry_after: str) -> float:
    """The header holds seconds or a date."""
    try:
        seconds = (
            int(retry_after)
            if retry_after.isdecimal()
            else parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
    except ValueError:
        seconds = 1
    return min(max(seconds, 0), _MAX_PAUSE_SECONDS)
