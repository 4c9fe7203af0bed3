"""The `Host` contract: what a plugin's command may ask of the command line."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from agent_sdk.cli.options import announce, chosen_session
from agent_sdk.home import Home
from agent_sdk.jobs import settling
from agent_sdk.records.sessions import SessionRecord
from agent_sdk.sessions import start_session, starting_lock
from agent_sdk.wallets import identify_wallets
from agent_sdk_core import AdoptionReport, Policy, Services, Session


class PluginHost:
    def __init__(self, home: Home, plugin: str) -> None:
        self._home = home
        self._plugin = plugin

    @contextmanager
    def detached(self, **config: str) -> Iterator[Services]:
        with self._home.detached() as runtime:
            runtime.config = {**runtime.config, **config}
            yield runtime.services(self._plugin)

    def adopt_wallet(self, wallet: str, networks: Sequence[str] = ()) -> AdoptionReport:
        from agent_sdk.adoption import adopt_wallet

        return adopt_wallet(self._home, wallet, networks)

    def running(self) -> list[int]:
        return self._home.records.jobs.running()

    @contextmanager
    def view(self, session_id: int | None) -> Iterator[Services]:
        record = chosen_session(self._home, session_id)
        announce(record)
        with self._home.view(record) as runtime:
            yield runtime.services(self._plugin)

    @contextmanager
    def job(self, session_id: int | None) -> Iterator[Services]:
        record = chosen_session(self._home, session_id, to_change=True)
        announce(record)
        with settling(self._home, record) as runtime:
            yield runtime.services(self._plugin)

    @contextmanager
    def wallet_job(self, wallet: str) -> Iterator[Services]:
        record = self._wallet_session(wallet)
        announce(record)
        with settling(self._home, record) as runtime:
            yield runtime.services(self._plugin)

    def _wallet_session(self, wallet: str) -> SessionRecord:
        """The plugin's own live session on that wallet, so that a second try resumes the first."""
        home, agent = self._home, f"({self._plugin} command)"
        wallets, addresses = identify_wallets(home, [wallet], None)
        with starting_lock(home):
            for record in home.records.sessions.all(agent):
                same = (record.session.wallets, record.session.addresses) == (wallets, addresses)
                if same and record.status != "ended":
                    return record
            session = Session(
                id=0,
                uid=secrets.token_hex(16),
                agent=agent,
                mode="live",
                wallet_type=next(iter(wallets)),
                wallets=wallets,
                addresses=addresses,
                policy=Policy(allocate=("all",)),
            )
            return start_session(home, SessionRecord(session=session), None)
