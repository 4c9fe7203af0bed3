"""The start form offers to adopt a wallet with transactions that the store does not know."""

import html
import re

import pytest

from tests.support.evm import Anvil, new_address
from tests.support.host import Host

pytestmark = pytest.mark.server


def test_start_form_starts_nothing_until_what_it_showed_is_adopted(tmp_path):
    with Anvil() as node:
        (key, _), recipient = node.wallet(), new_address()
        node.send(key, recipient)
        request = {"network": node.network, "to": recipient, "amount": 1}
        with Host(tmp_path, AGENT_SDK_RPC_31337=node.url, PAYER=key) as host:
            name = host.publish(f"def run(agent): agent.transfer({request}).unwrap()")
            form = {"agent": name, "version": "1", "mode": "live", "wallets": "env:PAYER"}
            host.serve()

            def submit(**fields):
                return host.request("POST", "/start", data=form | {"allocate": "all"} | fields)

            def get_offer(response):
                assert "pays it again" in response.text
                return html.unescape(re.search(r'name="adopt" value="(.*?)"', response.text)[1])

            outdated_offer = get_offer(submit())
            node.send(key, recipient)
            offer = get_offer(submit(adopt=outdated_offer))
            assert "2 of its 2 transactions" in offer
            assert host.home.records.sessions.all() == []
            assert submit(adopt=offer).status_code == 303
            assert host.wait_for_runs(1)[0].status == "succeeded"
