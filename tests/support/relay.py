"""A loopback TCP relay before a database. It counts round trips, and breaks as networks do."""

import socket
import socketserver
import threading
from contextlib import suppress


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.upstream)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.answered, self.is_cut = True, False
            threading.Thread(target=self._answers, args=[server], daemon=True).start()
            try:
                self._questions(server)
            finally:
                server.shutdown(socket.SHUT_RDWR)

    def _questions(self, server):
        relay = self.server
        while data := self.request.recv(2**16):
            relay.flowing.wait()
            relay.round_trips += self.answered
            self.answered = False
            if relay.cut_at and relay.cut_at in data:
                relay.cut_at, self.is_cut = None, True
                if relay.delivery == "at once":
                    server.sendall(data)
                    relay.delivered.wait()
                self.request.shutdown(socket.SHUT_RDWR)
                if relay.delivery == "late":
                    relay.deliver.wait()
                    server.sendall(data)
                    relay.delivered.wait()
                return
            server.sendall(data)

    def _answers(self, server):
        with suppress(OSError):
            while (data := server.recv(2**16)) and not self.is_cut:
                self.server.flowing.wait()
                self.answered = True
                self.request.sendall(data)
        if self.is_cut:
            self.server.delivered.set()
            return
        self.server.flowing.wait()
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)


class Relay(socketserver.ThreadingTCPServer):
    """Clear `flowing` to hold everything up, as a frozen server or a dead network does."""

    daemon_threads = True
    block_on_close = False

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.round_trips, self.cut_at = upstream_port, 0, None
        self.flowing, self.deliver, self.delivered = (threading.Event() for _ in range(3))
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def before(self, url):
        return url.replace(f":{self.upstream}/", f":{self.server_address[1]}/")

    def cut(self, text, delivery):
        """Hang up on the next client to send `text`.

        The server gets it "at once", "never", or "late", when `deliver` is set.
        """
        self.cut_at, self.delivery = text, delivery

    def __exit__(self, *error):
        self.flowing.set()
        self.deliver.set()
        self.shutdown()
        self.server_close()
