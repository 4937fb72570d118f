"""Where the ledger's Redis is, from a URL in any of the forms that Celery takes for a broker."""

import inspect
import os
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool, SentinelManagedSSLConnection

from celery_allot.model.errors import ConfigError
from celery_allot.model.wording import did_you_mean

_SOCKETS = ("redis+socket", "socket", "unix")
SCHEMES = ("redis", "rediss", "sentinel", *_SOCKETS)
_LOOPBACK = "127.0.0.1"
_LOGIN = ("username", "password", "sentinel_username", "sentinel_password")
_TLS_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")


def is_redis(url: str) -> bool:
    return url.partition("://")[0].lower() in SCHEMES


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
                and all(part.port != 0 and not _is_cut_short(part) for part in self._parts())
                and self._database() >= 0
            )
        except ValueError:
            # The cause would quote the URL, and with it the password.
            valid = False
        if not valid:
            raise ConfigError(
                "The ledger's Redis URL has a port or a database that is not a number. Write "
                "redis://HOST:PORT/DATABASE, and percent-encode special characters in a password."
            )

    def __str__(self) -> str:
        """The address with no credentials."""
        first = self._parts()[0]
        if first.scheme in _SOCKETS:
            return f"{first.scheme}://{first.path}"
        places = ";".join(
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self._places()
        )
        return f"{first.scheme}://{places}/{self._database()}"

    @property
    def hostname(self) -> str | None:
        return self._parts()[0].hostname

    @property
    def master(self) -> str | None:
        """The name by which Sentinel knows the primary."""
        return self._query().get("master_name") or self.options.get("master_name")

    def redact(self, text: str) -> str:
        """Another party's words, which may quote what it was sent, with no password in them."""
        logins = (self._login(), self._sentinel_login())
        secrets = {str(login["password"]) for login in logins if login.get("password")}
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "**")
        return text

    def pool(self, timeout: float) -> redis.ConnectionPool:
        """Makes connections that never retry by themselves, and never wait past `timeout`."""
        first = self._parts()[0]
        waits: dict[str, Any] = {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "retry": Retry(NoBackoff(), 0),
        }
        common = waits | (self._provider() or self._login())
        common |= {
            "db": self._database(),
            "protocol": 2,
            "encoding_errors": "surrogateescape",
            "max_connections": 2**31,
        }
        if first.scheme in _SOCKETS:
            path = unquote(first.path)
            return redis.ConnectionPool(redis.UnixDomainSocketConnection, path=path, **common)
        tls = self._tls()
        if first.scheme == "sentinel":
            if tls:
                common |= tls | {"connection_class": SentinelManagedSSLConnection}
            return self._sentinel_pool(waits, common)
        common["host"], common["port"] = self._places()[0]
        if first.scheme == "rediss" or tls:
            return redis.ConnectionPool(redis.SSLConnection, **common, **tls)
        return redis.ConnectionPool(**common)

    def _sentinel_pool(self, waits: dict[str, Any], common: dict[str, Any]) -> redis.ConnectionPool:
        if not self.master:
            raise ConfigError(
                f"{self} names no Sentinel master. Add ?master_name=NAME to allot_url, or set "
                "master_name in broker_transport_options."
            )
        sentinel = Sentinel(self._places(), sentinel_kwargs=waits | self._sentinel_login())
        return SentinelConnectionPool(self.master, sentinel, **common)  # type: ignore[no-untyped-call]

    def _login(self) -> dict[str, Any]:
        first, query = self._parts()[0], self._query()
        return {
            name: unquote(given) if given else query.get(name) or self.defaults.get(name)
            for name, given in (("username", first.username), ("password", first.password))
        }

    def _sentinel_login(self) -> dict[str, Any]:
        query = self._query()
        own = {name: query.get(f"sentinel_{name}") for name in ("username", "password")}
        return dict(self.options.get("sentinel_kwargs") or {}) | {k: v for k, v in own.items() if v}

    def _provider(self) -> dict[str, Any]:
        if not (name := self._query().get("credential_provider")):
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
        tls: dict[str, Any] = {k: v for k, v in self._query().items() if k.startswith("ssl_")}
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
        if isinstance(tls.get("ssl_check_hostname"), str):
            tls["ssl_check_hostname"] = tls["ssl_check_hostname"].lower() != "false"
        return tls

    def _parts(self) -> list[SplitResult]:
        parts = [urlsplit(url.strip()) for url in self.url.split(";") if is_redis(url.strip())]
        # Only Sentinel's addresses lead to one ledger. Of a broker's fallbacks, the first has it.
        return parts if parts[0].scheme == "sentinel" else parts[:1]

    def _query(self) -> dict[str, str]:
        """With several Sentinels, options may follow any one's address. The first to say wins."""
        return {k: v for part in reversed(self._parts()) for k, v in parse_qsl(part.query)}

    def _places(self) -> list[tuple[str, int]]:
        parts = self._parts()
        port = self.defaults.get("port") or (26379 if parts[0].scheme == "sentinel" else 6379)
        return [(part.hostname or _LOOPBACK, part.port or int(port)) for part in parts]

    def _database(self) -> int:
        first, query = self._parts()[0], self._query()
        path = "" if first.scheme in _SOCKETS else first.path.strip("/")
        default = str(self.defaults.get("db") or "").strip("/")
        return int(path or query.get("virtual_host") or query.get("db") or default or 0)


def _is_cut_short(part: SplitResult) -> bool:
    """Whether a `/`, `?` or `#` in a password has made its start look like a host or a port."""
    options = parse_qsl(part.query, keep_blank_values=True)
    rest = [part.fragment, *(key for key, _ in options)]
    if part.netloc:
        rest.append(part.path)
        rest += [v for key, v in options if key not in _LOGIN and not key.startswith("ssl_")]
    return any("@" in text for text in rest)
