"""The least that a JSON-RPC client can do. A floor is measured with it."""

import requests


class Bare:
    def __init__(self, url):
        self._url, self._session = url, requests.Session()
        self._session.trust_env = False

    def batch(self, *calls):
        """The results of (method, *params) calls."""
        body = [
            {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            for number, (method, *params) in enumerate(calls)
        ]
        return [each["result"] for each in self._session.post(self._url, json=body).json()]
