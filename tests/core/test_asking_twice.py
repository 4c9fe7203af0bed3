"""The rules for asking twice, as a state machine against a model of what was asked for."""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

FAULTS = st.sampled_from(
    [None, None, "dropped", "reply lost", "refused", "refused but forwarded", "killed"]
)


def test_no_sequence_of_faults_doubles_or_loses_a_payment(make_toy):
    class Payments(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.toy = make_toy()
            # Without a key: how many payments the author means, and which still lack an answer.
            self.meant = Counter(last=1)
            self.unanswered = set()
            self.confirmed = Counter()
            self.keys = {}
            self.terms = None

        def ask(self, to, fault, key=None):
            self.toy.network.faults.clear()
            self.toy.network.faults.append(fault)
            try:
                return self.toy.pay(to, key=key, declared=self.terms)
            except KeyboardInterrupt:
                self.restart("interrupted")
                return None
            finally:
                self.toy.network.faults.clear()

        @rule(key=st.sampled_from("kl"), fault=FAULTS)
        def pay_with_a_key(self, key, fault):
            if answer := self.ask(f"keyed-{key}", fault, key):
                first = self.keys.setdefault(key, answer.data.reference)
                assert answer.data.reference == first

        @rule(to=st.sampled_from(["ann", "bob"]), fault=FAULTS)
        def pay_or_retry(self, to, fault):
            if to not in self.unanswered:
                self.meant[to] += 1
                self.unanswered.add(to)
            if answer := self.ask(to, fault):
                self.unanswered.discard(to)
                self.confirmed[answer.data.operationId] += 1

        @rule(terms=st.sampled_from([None, 1, 2]))
        def ask_on_other_terms(self, terms):
            self.terms = terms

        @rule()
        def let_every_deadline_pass(self):
            self.toy.clock.sleep(3600)

        @rule(what=st.sampled_from(["bump", "cancel"]))
        def step_in(self, what):
            self.toy.road.want([each.id for each in self.toy.road.open()[:1]], what)

        @rule(ending=st.sampled_from(["failed", "interrupted"]))
        def restart(self, ending):
            self.toy.next_job(ending)

        @rule(reachable=st.booleans(), mining=st.booleans())
        def change_the_network(self, reachable, mining):
            self.toy.network.reachable, self.toy.network.mining = reachable, mining
            self.toy.network.mine()

        @invariant()
        def nothing_is_paid_more_than_was_meant(self):
            for to, count in self.toy.network.paid.items():
                assert count <= (1 if to.startswith("keyed") else self.meant[to])

        def teardown(self):
            network = self.toy.network
            self.change_the_network(reachable=True, mining=True)
            assert self.toy.pay("last")
            self.toy.next_job()
            self.nothing_is_paid_more_than_was_meant()
            history = self.toy.road.history()
            assert Counter(change.recipient for _, change in history) == network.paid
            assert set(self.confirmed) <= {operation for operation, _ in history}
            assert all(each.status == "refused" for each in self.toy.road.open())
            self.toy.agent.job.finish("succeeded")

    run_state_machine_as_test(Payments, settings=settings(max_examples=60, stateful_step_count=20))
