"""Retries on Solana, where an operation ends only when its outcome is final."""

from tests.support.solana_builders import LAMPORTS, paying
from tests.support.solana_node import new_address
from tests.support.toy_venue import SkippingClock


def test_repeated_keyless_list_pays_each_row_once(live, node, monkeypatch):
    agent, recipients = live(clock=SkippingClock()), [new_address() for _ in range(3)]
    rows, accept = [paying(each) for each in recipients], node.accept

    def drop_last_row(transaction):
        if recipients[-1] not in map(str, transaction.message.account_keys):
            accept(transaction)

    with monkeypatch.context() as patch:
        patch.setattr(node, "accept", drop_last_row)
        responses = agent.transfer(rows, timeout=10)
    assert [each.error for each in responses] == [None, None, "Outcome unknown"]
    assert all(each.data.replayed for each in agent.transfer(rows))
    assert [node.balance(each) for each in recipients] == [LAMPORTS] * 3


def test_keyed_retry_follows_final_failure_without_waiting(live, node, wallet):
    agent, recipient = live(clock=SkippingClock()), new_address()

    def drain_wallet_after_preflight(send):
        node.dropping = True
        signature = send()
        node.dropping = False
        node.fund(str(wallet.pubkey()), 2 * LAMPORTS)
        return signature

    request = paying(recipient) | {"amount": 10 * LAMPORTS}
    node.fault("sendTransaction", drain_wallet_after_preflight)
    assert agent.transfer(request, idempotency_key="k").error == "Transaction failed"
    node.fund(str(wallet.pubkey()), 100 * LAMPORTS)
    assert not agent.transfer(request, idempotency_key="k").unwrap().replayed
    assert node.balance(recipient) == 10 * LAMPORTS
