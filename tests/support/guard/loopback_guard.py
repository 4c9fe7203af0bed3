"""Refuses every address but loopback, in the test process and in each Python that it starts."""

import ipaddress
import sys


def install(report):
    """`report` is called with each refused host."""

    def hook(event, arguments):
        if event == "socket.getaddrinfo":
            host = arguments[0]
        elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
            host = arguments[1][0]
        else:
            return
        host = host.decode() if isinstance(host, bytes) else host
        try:
            is_loopback = host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
        except ValueError:
            is_loopback = False
        if not is_loopback:
            report(host)
            raise ConnectionRefusedError(f"Tests reach loopback only, not {host}")

    sys.addaudithook(hook)
