"""Where the ledger's Redis is, from a URL in any of the forms that Celery takes for a broker."""

import inspect
import ipaddress
import os
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import (
    MasterNotFoundError,
    Sentinel,
    SentinelConnectionPool,
    SentinelManagedSSLConnection,
)

from celery_allot.ledger.upstream import Place
from celery_allot.model.errors import ConfigError
from celery_allot.model.wording import did_you_mean

_SOCKETS = ("redis+socket", "socket", "unix")
SCHEMES = ("redis", "rediss", "sentinel", *_SOCKETS)
_LOOPBACK = "127.0.0.1"
_NO_RETRY = Retry(NoBackoff(), 0)
_LOGIN = ("username", "password", "sentinel_username", "sentinel_password")
_TLS_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")


def is_redis(url: str) -> bool:
    return url.partition("://")[0].lower() in SCHEMES


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


class SentinelRefused(MasterNotFoundError):
    """No Sentinel has named a primary, and one has refused the login."""


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The broker's transport options, for Sentinel's `master_name` and `sentinel_kwargs`."""
    tls: Mapping[str, Any] = field(default_factory=dict, repr=False)
    defaults: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """`username`, `password`, `port` and `db`, for a URL that leaves them out."""

    def __post_init__(self) -> None:
        if not is_redis(self.url):
            raise ConfigError(
                "allot_url is not a Redis URL. Start it with redis://, rediss://, "
                "redis+socket:// or sentinel://."
            )
        try:
            valid = (
                all("://" in url for url in self.url.split(";") if url.strip())
                and all(part.port != 0 and not _is_cut_short(part) for part in self._parts)
                and self._database >= 0
            )
        except ValueError:
            # The cause would quote the URL, and with it the password.
            valid = False
        if not valid:
            raise ConfigError(
                "The ledger's Redis URL has a port, a database or an option that is not a number. "
                "Write redis://HOST:PORT/DATABASE, and percent-encode special characters in a "
                "password."
            )

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.hostname or _LOOPBACK)

    def __str__(self) -> str:
        """The address with no credentials."""
        if self._scheme in _SOCKETS:
            return f"{self._scheme}://{self._parts[0].path}"
        # Only Sentinel's addresses are all needed to find the ledger.
        places = self._places if self._scheme == "sentinel" else self._places[:1]
        shown = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in places)
        return f"{self._scheme}://{';'.join(shown)}/{self._database}"

    @property
    def hostname(self) -> str | None:
        return self._parts[0].hostname

    @property
    def port(self) -> int:
        """Of its first server or Sentinel, or 0 if it names no host."""
        return self._places[0][1] if self.hostname else 0

    @property
    def master(self) -> str | None:
        """The name by which Sentinel knows the primary."""
        return self._given.get("master_name") or self.options.get("master_name")

    @property
    def nodes(self) -> list[Place]:
        """The first has the ledger, unless they are nodes of a cluster. Then any leads to it."""
        return self._places if self._scheme in ("redis", "rediss") else []

    def redact(self, text: str) -> str:
        """Another party's words, which may quote what it was sent, with no password in them."""
        logins = (self._login(), self._sentinel_login())
        secrets = {str(login["password"]) for login in logins if login.get("password")}
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "**")
        return text

    def client_options(self, timeout: float) -> dict[str, Any]:
        """For a `redis.Redis` at one of the nodes."""
        fixed = {"protocol": 2, "encoding_errors": "surrogateescape", "max_connections": 2**31}
        login, tls = self._provider() or self._login(), self._tls()
        return (
            fixed | _waits(timeout) | login | tls | {"ssl": self._scheme == "rediss" or bool(tls)}
        )

    def pool(self, timeout: float, node: Place | None) -> redis.ConnectionPool:
        """Makes connections that never retry by themselves, and never wait past `timeout`."""
        options = self.client_options(timeout)
        options |= {"db": self._database, "retry": _NO_RETRY}
        is_tls = options.pop("ssl")
        if self._scheme == "sentinel":
            options |= {"connection_class": SentinelManagedSSLConnection} if is_tls else {}
            return SentinelConnectionPool(self.master, self._sentinels(timeout), **options)  # type: ignore[no-untyped-call]
        if node:
            kind = redis.SSLConnection if is_tls else redis.Connection
            return redis.ConnectionPool(kind, host=node[0], port=node[1], **options)
        path = self._given.get("path", "")
        return redis.ConnectionPool(redis.UnixDomainSocketConnection, path=path, **options)

    def _sentinels(self, timeout: float) -> Sentinel:
        if not self.master:
            raise ConfigError(
                f"{self} names no Sentinel master. Add ?master_name=NAME to allot_url, or set "
                "master_name in broker_transport_options."
            )
        options = _waits(timeout) | {"retry": _NO_RETRY} | self._sentinel_login()
        return _Sentinels(self._places, options)

    def _login(self) -> dict[str, Any]:
        return {x: self._given.get(x) or self.defaults.get(x) for x in ("username", "password")}

    def _sentinel_login(self) -> dict[str, Any]:
        own = {name: self._given.get(f"sentinel_{name}") for name in ("username", "password")}
        return dict(self.options.get("sentinel_kwargs") or {}) | {k: v for k, v in own.items() if v}

    def _provider(self) -> dict[str, Any]:
        if not (name := self._given.get("credential_provider")):
            return {}
        try:
            kind = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigError(
                f"{self} names the credential_provider {name!r}, which cannot be imported: "
                f"{error}. Write module.Class."
            ) from None
        return {"credential_provider": kind()}

    def _tls(self) -> dict[str, Any]:
        if self._scheme in _SOCKETS:
            return {}
        tls = {k: v for k, v in self._given.items() if k.startswith("ssl_")}
        known = [x for x in inspect.signature(redis.SSLConnection).parameters if "ssl_" in x]
        for name in tls.keys() - known:
            raise ConfigError(f"{self} has no TLS option {name!r}.{did_you_mean(name, known)}")
        # As in kombu, the URL's own options take the place of broker_use_ssl.
        tls = tls or dict(self.tls)
        for name in _TLS_FILES:
            if tls.get(name) and not os.access(tls[name], os.R_OK):
                raise ConfigError(
                    f"{self} has {name}={tls[name]}, which cannot be read. Check the path, and "
                    "that this user may read it."
                )
        if isinstance(tls.get("ssl_cert_reqs"), str):
            tls["ssl_cert_reqs"] = tls["ssl_cert_reqs"].lower().removeprefix("cert_")
        return tls

    @cached_property
    def _parts(self) -> list[SplitResult]:
        return [urlsplit(url.strip()) for url in self.url.split(";") if is_redis(url.strip())]

    @cached_property
    def _scheme(self) -> str:
        return self._parts[0].scheme

    @cached_property
    def _given(self) -> dict[str, Any]:
        """With several Sentinels, options may follow any one's address. The first to say wins."""
        scheme = "unix" if self._scheme in _SOCKETS else "redis"
        given: dict[str, Any] = {}
        for part in self._parts if self._scheme == "sentinel" else self._parts[:1]:
            given = parse_url(f"{scheme}://{part.netloc}{part.path}?{part.query}") | given  # type: ignore[no-untyped-call]
        return given

    @cached_property
    def _places(self) -> list[Place]:
        port = self.defaults.get("port") or (26379 if self._scheme == "sentinel" else 6379)
        alike = (part for part in self._parts if part.scheme == self._scheme)
        return [(part.hostname or _LOOPBACK, part.port or int(port)) for part in alike]

    @cached_property
    def _database(self) -> int:
        # redis-py would take a path that is no number for database 0.
        path = "" if self._scheme in _SOCKETS else self._parts[0].path.strip("/")
        default = str(self.defaults.get("db") or "").strip("/") or 0
        named = self._given.get("virtual_host") or self._given.get("db", default)
        return int(path or named)


class _Sentinels(Sentinel):
    """redis-py tells of a refused login only in the text of its error."""

    def __init__(self, places: list[Place], options: dict[str, Any]) -> None:
        super().__init__(places, sentinel_kwargs=options | {"redis_connect_func": self._log_in})
        self._was_refused = False

    def discover_master(self, service_name: str) -> Any:
        self._was_refused = False
        try:
            return super().discover_master(service_name)
        except MasterNotFoundError:
            raise (SentinelRefused if self._was_refused else MasterNotFoundError) from None

    def _log_in(self, connection: Any) -> None:
        try:
            connection.on_connect()
        except redis.AuthenticationError:
            self._was_refused = True
            raise


def _waits(timeout: float) -> dict[str, Any]:
    return {"socket_timeout": timeout, "socket_connect_timeout": timeout}


def _is_cut_short(part: SplitResult) -> bool:
    """Whether a `/`, `?` or `#` in a password has made its start look like a host or a port."""
    options = parse_qsl(part.query, keep_blank_values=True)
    rest = [part.fragment, *(key for key, _ in options)]
    if part.netloc:
        rest.append(part.path)
        rest += [v for key, v in options if key not in _LOGIN and not key.startswith("ssl_")]
    return any("@" in text for text in rest)
