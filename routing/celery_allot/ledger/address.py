"""Where the ledger's Redis is, from a URL in any of the forms that Celery takes for a broker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool, SentinelManagedSSLConnection

from celery_allot.model.errors import ConfigError

_SOCKETS = ("redis+socket", "socket", "unix")
SCHEMES = ("redis", "rediss", "sentinel", *_SOCKETS)


def is_redis(url: str) -> bool:
    return url.partition("://")[0].lower() in SCHEMES


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The broker's transport options, for Sentinel's `master_name` and `sentinel_kwargs`."""
    tls: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not is_redis(self.url):
            raise ConfigError(
                "allot_url is not a Redis URL. Start it with redis://, rediss://, "
                "redis+socket:// or sentinel://."
            )
        try:
            valid = all(part.port != 0 for part in self._parts()) and self._database() >= 0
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
        places = ";".join(f"{part.hostname}:{self._port(part)}" for part in self._parts())
        return f"{first.scheme}://{places}/{self._database()}"

    @property
    def hostname(self) -> str | None:
        return self._parts()[0].hostname

    def pool(self, timeout: float) -> redis.ConnectionPool:
        """Makes connections that never retry by themselves, and never wait past `timeout`."""
        first = self._parts()[0]
        query = dict(parse_qsl(first.query))
        common: dict[str, Any] = {
            "db": self._database(),
            "username": unquote(first.username) if first.username else query.get("username"),
            "password": unquote(first.password) if first.password else query.get("password"),
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
            "encoding_errors": "surrogateescape",
            "max_connections": 2**31,
        }
        if first.scheme in _SOCKETS:
            return redis.ConnectionPool(redis.UnixDomainSocketConnection, path=first.path, **common)
        tls: dict[str, Any] = {key: value for key, value in query.items() if key.startswith("ssl_")}
        tls |= self.tls
        if isinstance(tls.get("ssl_cert_reqs"), str):
            tls["ssl_cert_reqs"] = tls["ssl_cert_reqs"].lower().removeprefix("cert_")
        if isinstance(tls.get("ssl_check_hostname"), str):
            tls["ssl_check_hostname"] = tls["ssl_check_hostname"].lower() in ("1", "true", "yes")
        if first.scheme == "sentinel":
            if tls:
                common |= tls | {"connection_class": SentinelManagedSSLConnection}
            return self._sentinel_pool(query.get("master_name"), timeout, common)
        common |= {"host": first.hostname or "127.0.0.1", "port": self._port(first)}
        if first.scheme == "rediss" or self.tls:
            return redis.ConnectionPool(redis.SSLConnection, **common, **tls)
        return redis.ConnectionPool(**common)

    def _sentinel_pool(
        self, master: str | None, timeout: float, common: dict[str, Any]
    ) -> redis.ConnectionPool:
        master = master or self.options.get("master_name")
        if not master:
            raise ConfigError(
                f"{self} names no Sentinel master. Add ?master_name=NAME to allot_url, or set "
                "master_name in broker_transport_options."
            )
        asking = {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "retry": Retry(NoBackoff(), 0),
            **(self.options.get("sentinel_kwargs") or {}),
        }
        places = [(part.hostname or "127.0.0.1", self._port(part)) for part in self._parts()]
        sentinel = Sentinel(places, sentinel_kwargs=asking)
        return SentinelConnectionPool(master, sentinel, **common)  # type: ignore[no-untyped-call]

    def _parts(self) -> list[SplitResult]:
        parts = [urlsplit(url.strip()) for url in self.url.split(";") if is_redis(url.strip())]
        # Only Sentinel's addresses lead to one ledger. Of a broker's fallbacks, the first has it.
        return parts if parts[0].scheme == "sentinel" else parts[:1]

    def _port(self, part: SplitResult) -> int:
        return part.port or (26379 if part.scheme == "sentinel" else 6379)

    def _database(self) -> int:
        first = self._parts()[0]
        query = dict(parse_qsl(first.query))
        path = "" if first.scheme in _SOCKETS else first.path.strip("/")
        return int(path or query.get("virtual_host") or query.get("db") or 0)
