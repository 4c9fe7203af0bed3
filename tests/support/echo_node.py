"""A JSON-RPC endpoint that returns each call's first parameter, for tests of the transport."""

from agent_sdk_core import Endpoints, Http, JsonRpc, ServiceError
from tests.support.proxy import Proxy, Reply


class EchoNode(Proxy):
    """Faults are injected as into a `Proxy`. `served` lists the parameters that it returned."""

    def __init__(self):
        super().__init__(upstream=None)
        self.served = []

    def reply_to(self, request):
        request.forward = lambda value=None: self._echo(request.json if value is None else value)
        return super().reply_to(request)

    def _echo(self, body):
        if body is None:
            return Reply.of({})
        calls = body if isinstance(body, list) else [body]
        self.served += [call["params"][0] for call in calls]
        items = [{"id": call["id"], "result": call["params"][0]} for call in calls]
        return Reply.of(items if isinstance(body, list) else items[0])

    def list_batch_sizes(self):
        return [len(request.calls) for request in self.requests]


def create_client(*nodes, clock=None, config=None, handshake=()):
    def verify(results):
        if results != [params[0] for _, params in handshake]:
            raise ServiceError("The handshake failed.")

    http = Http(offline=False, clock=clock, config=config)
    endpoints = Endpoints("RPC_1", ",".join(node.url for node in nodes))
    return JsonRpc(http, endpoints, handshake, verify)


def create_calls(count):
    return [("echo", [index]) for index in range(count)]
