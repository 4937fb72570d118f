"""Sums counters over a gang's members, as torch.distributed would sum gradients."""

import contextlib
import json
import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

_TIMEOUT = 120


@contextlib.contextmanager
def rendezvous() -> Iterator[Callable[[Mapping[str, float]], Counter[str]]]:
    """Meet the other members, through the variables that a gang gives each of them."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    with contextlib.ExitStack() as stack:
        links = []
        for connection in _accept(address, size - 1) if rank == 0 else [_connect(address)]:
            stack.enter_context(connection).settimeout(_TIMEOUT)
            links.append(stack.enter_context(connection.makefile("rw")))

        def send(counts: Mapping[str, float]) -> None:
            for link in links:
                print(json.dumps(counts), file=link, flush=True)

        def all_reduce(counts: Mapping[str, float]) -> Counter[str]:
            if rank:
                send(counts)
                return Counter(json.loads(links[0].readline()))
            total = Counter(counts)
            for link in links:
                total.update(json.loads(link.readline()))
            send(total)
            return total

        yield all_reduce


def _accept(address: tuple[str, int], count: int) -> list[socket.socket]:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    with socket.create_server(address, family=family) as server:
        server.settimeout(_TIMEOUT)
        return [server.accept()[0] for _ in range(count)]


def _connect(address: tuple[str, int]) -> socket.socket:
    deadline = time.monotonic() + _TIMEOUT
    while True:
        try:
            return socket.create_connection(address, _TIMEOUT)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
