import socket
import threading
from contextlib import suppress

from moorage_handoff.channel import shut


class Relay:
    """Stands for the link between two clusters. `tamper(count, data)` sees what goes to the destination."""

    def __init__(self, peer, tamper=lambda count, data: data):
        self._peer, self._tamper = tuple(peer), tamper
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.peers = [self._sockets[0].getsockname()]
        self.seen = bytearray()
        self._lock = threading.Lock()
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for sock in self._sockets:
            shut(sock)
        self.flowing.set()

    def close(self):
        self.cut()
        for sock in self._sockets:
            sock.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._sockets.append(near := self._sockets[0].accept()[0])
                self._sockets.append(far := socket.create_connection(self._peer))
                for ends in ((near, far, True), (far, near, False)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink, forward):
        with suppress(OSError):
            while data := source.recv(2**16):
                if forward:
                    with self._lock:
                        self.seen += data
                        data = self._tamper(len(self.seen), data)
                self.flowing.wait()
                sink.sendall(data)
        shut(source)
        shut(sink)
