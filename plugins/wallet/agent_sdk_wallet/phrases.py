"""Recovery phrases (BIP-39) and derivation paths, for every chain family.

No error here quotes a word of the phrase.
"""

import re
import unicodedata

from agent_sdk_core import InvalidRequestError, conceal

HARDENED = 2**31
WORD_COUNTS = (12, 15, 18, 21, 24)

_WORD = re.compile(r"[^\W\d_]+")
_PATH_PART = re.compile(r"([0-9]{1,10})(['h\N{RIGHT SINGLE QUOTATION MARK}]?)")


def _words(text: str) -> list[str]:
    """The words alone: no capitals, commas, line ends or the numbers of a copied list."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).lower())


def is_phrase(text: str) -> bool:
    """Whether `text` is meant as a phrase, right or wrong, and not as a key."""
    pieces = text.replace(",", " ").split()
    return sum(any(word.strip("abcdefx") for word in _words(piece)) for piece in pieces) >= 5


def seed_from_phrase(text: str, passphrase: str = "") -> bytes:
    """Check an English phrase as people paste it, and return its 64-byte seed."""
    from mnemonic import Mnemonic

    words, english = _words(text), Mnemonic("english")
    phrase = " ".join(words)
    if len(words) not in WORD_COUNTS:
        raise _bad_phrase(f"has {len(words)} words, not 12, 15, 18, 21 or 24")
    conceal(phrase)
    for number, word in enumerate(words, 1):
        if word not in english.wordlist:
            raise _bad_phrase(f"has a word that is not on the English list: word {number}")
    if not english.check(phrase):
        raise _bad_phrase("has a bad checksum: a word is wrong or out of order")
    return Mnemonic.to_seed(phrase, passphrase)


def _bad_phrase(cause: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"The recovery phrase {cause}. Compare it with your copy.", code="bad_phrase"
    )


def parse_path(path: str) -> list[int]:
    """Read a path such as m/44'/60'/0'/0/0. A hardened index has `HARDENED` added."""
    root, *parts = "".join(path.lower().split()).split("/")
    found = [match for part in parts if (match := _PATH_PART.fullmatch(part))]
    if root != "m" or len(found) < len(parts) or any(int(m[1]) >= HARDENED for m in found):
        raise InvalidRequestError(
            "The derivation path must look like m/44'/60'/0'/0/0. In a shell, put it in double "
            "quotes, or write h for each apostrophe.",
            code="bad_path",
        )
    return [int(match[1]) + (HARDENED if match[2] else 0) for match in found]
