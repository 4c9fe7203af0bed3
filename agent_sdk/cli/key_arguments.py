"""Keeps a private key that was typed on the command line out of output and stored errors."""

import re
from collections.abc import Sequence

from agent_sdk.hosting.key_scan import find_key_candidates
from agent_sdk_core import conceal, redact

# A message may quote an argument truncated, so any fragment of this length is masked.
FRAGMENT_LENGTH = 10
MASK_NOTICE = (
    "An argument has the format of a private key or recovery phrase, so it is masked. "
    "If it is one, remove it from your shell history, and use `agent-sdk wallet import`."
)


def conceal_key_arguments(arguments: Sequence[str]) -> None:
    """Register each argument that is key-shaped as a whole, alone or in `--option=VALUE`."""
    for argument in arguments:
        value = (argument.partition("=")[2] if argument.startswith("--") else argument).strip()
        if value in find_key_candidates(value):
            conceal(value)


def redact_error_message(message: str, arguments: Sequence[str]) -> str:
    """Redact `message`, and mask each part of it that quotes a key-shaped part of `arguments`.

    This covers what `conceal` must not get: a hash in `--setting market=0x…`, or in a plugin's
    command, has the format of a key, and stays readable if the command succeeds.
    """
    fragments = {
        re.escape(spelling[index : index + FRAGMENT_LENGTH])
        for candidate in find_key_candidates(" ".join(arguments))
        for spelling in (candidate, "".join(candidate.split()), repr(candidate)[1:-1])
        for index in range(len(spelling) - FRAGMENT_LENGTH + 1)
    }
    if not fragments:
        return redact(message)
    overlapping_fragments = rf"(?is)(?:(?={'|'.join(fragments)}).)+.{{{FRAGMENT_LENGTH - 1}}}"
    masked, mask_count = re.subn(overlapping_fragments, "[redacted]", message)
    return redact(f"{masked} {MASK_NOTICE}" if mask_count else message)
