"""A loopback TCP proxy that can go silent, or lose one reply."""

import asyncio
import threading
from dataclasses import dataclass, field


@dataclass(eq=False)
class _Connection:
    writers: list = field(default_factory=list)
    held: list = field(default_factory=list)
    held_requests: bytes = b""
    ended: bool = False
    doomed: bool = False

    def close(self):
        for writer in self.writers:
            writer.close()


class Proxy:
    """While it is cut nothing passes, not even a close. Bytes arrive late, as after a partition,
    unless either end has given up on their connection."""

    def __init__(self, port):
        self.late_requests = []
        """What reached Redis only when a cut had healed."""
        self._target = port
        self._is_cut = False
        self._connections = set()
        self._traps = {}
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._accept, "127.0.0.1", 0)
        )
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def cut(self):
        self._is_cut = True

    def heal(self):
        asyncio.run_coroutine_threadsafe(self._heal(), self._loop).result()

    def cut_at(self, text):
        """Goes silent just before the next request that has `text`. Returns an event."""
        return self._trap("cut", text)

    def drop_reply(self, *, to=None, containing=None):
        """Lets Redis act, then closes the connection in place of its reply. Returns an event."""
        return self._trap("request", to) if to else self._trap("reply", containing)

    def close(self):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _trap(self, kind, text):
        self._traps[kind] = (text.encode(), sprung := threading.Event())
        return sprung

    def _springs(self, kind, data):
        if kind not in self._traps or self._traps[kind][0] not in data:
            return False
        self._traps.pop(kind)[1].set()
        return True

    async def _accept(self, from_client, to_client):
        connection = _Connection([to_client])
        self._connections.add(connection)
        try:
            from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self._target)
        except OSError:
            self._end(connection)
            return
        connection.writers.append(to_redis)
        await asyncio.gather(
            self._relay(connection, from_client, to_redis, is_request=True),
            self._relay(connection, from_redis, to_client, is_request=False),
        )

    async def _relay(self, connection, reader, writer, is_request):
        try:
            while (data := await reader.read(2**16)) and not connection.ended:
                if is_request:
                    if self._springs("cut", data):
                        self.cut()
                    connection.doomed = self._springs("request", data) or connection.doomed
                elif connection.doomed or self._springs("reply", data):
                    break
                if self._is_cut:
                    connection.held.append((writer, data))
                    connection.held_requests += data if is_request else b""
                else:
                    writer.write(data)
        except OSError:
            pass
        self._end(connection)

    def _end(self, connection):
        connection.ended = True
        if not self._is_cut:
            connection.close()
            self._connections.discard(connection)

    async def _heal(self):
        self._is_cut = False
        self._traps.clear()
        for connection in list(self._connections):
            if connection.ended:
                self._end(connection)
            else:
                for writer, data in connection.held:
                    writer.write(data)
                self.late_requests.append(connection.held_requests)
            connection.held, connection.held_requests = [], b""

    async def _close(self):
        self._server.close()
        self._is_cut = False
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for connection in list(self._connections):
                self._end(connection)
            await asyncio.wait(others, timeout=0.1)
        for connection in list(self._connections):
            self._end(connection)
        await asyncio.sleep(0)
