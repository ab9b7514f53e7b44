"""Counts the bytes that a local server sends, by standing in front of it."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fcntl import F_SETPIPE_SZ, fcntl

Address = str | tuple[str, int]
_STEP = 1 << 20


class Relay:
    def __init__(self, listener: socket.socket, server: Address) -> None:
        self.address = listener.getsockname()
        self.sent = 0
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, args=(listener, server), daemon=True).start()

    def _accept(self, listener: socket.socket, address: Address) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._serve, args=(listener.accept()[0], address), daemon=True
                ).start()

    def _serve(self, client: socket.socket, address: Address) -> None:
        with client, socket.socket(client.family) as server:
            server.connect(address)
            if client.family == socket.AF_INET:
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = threading.Thread(target=self._pump, args=(client, server, False), daemon=True)
            requests.start()
            self._pump(server, client, True)
            requests.join()

    def _pump(self, source: socket.socket, sink: socket.socket, counts: bool) -> None:
        """Splicing copies nothing, so the relay takes little time from what is measured."""
        out_of_pipe, into_pipe = os.pipe()
        with suppress(OSError):
            fcntl(into_pipe, F_SETPIPE_SZ, _STEP)
            while left := os.splice(source.fileno(), into_pipe, _STEP):
                with self._lock:
                    self.sent += left * counts
                while left:
                    left -= os.splice(out_of_pipe, sink.fileno(), left)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
        os.close(out_of_pipe)
        os.close(into_pipe)


@contextmanager
def relay_to(server: Address) -> Iterator[Relay]:
    with socket.socket(socket.AF_UNIX if isinstance(server, str) else socket.AF_INET) as listener:
        listener.bind(f"{server}.relay" if isinstance(server, str) else ("127.0.0.1", 0))
        listener.listen()
        yield Relay(listener, server)
        listener.shutdown(socket.SHUT_RDWR)
