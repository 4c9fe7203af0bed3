"""Finds private keys in the files of a snapshot, without mistaking every hash for one."""

import csv
import re
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain, groupby, islice

ESCAPE = "not a key"
PHRASE_WORDS = 12
LABEL_CHARACTERS = 200
MAX_TABLE_LINE_CHARACTERS = 10_000

_CERTAIN = re.compile(r'-----BEGIN [A-Z ]{0,20}PRIVATE KEY|"kdfparams"\s{0,9}:')
# 32 bytes in hex, or 64 in base58: also the shapes of a hash and of a Solana signature.
_LITERAL = re.compile(
    r"(?<![0-9A-Za-z])(?:(?:0[xX])?(?P<hex>[0-9a-fA-F]{64})|[1-9A-HJ-NP-Za-km-z]{87,88})"
    r"(?![0-9A-Za-z])"
)
_BYTE_LIST = re.compile(r"\[(?:\s{0,20}\d{1,3}\s{0,2},){63}\s{0,20}\d{1,3},?\s{0,20}\]")
_KEY_WORDS = re.compile(r"priv|secret|mnemonic|key|(?<![a-z])[ps]k(?![a-z])", re.IGNORECASE)
_HASH_WORDS = re.compile(
    r"hash|digest|sha\d|keccak|checksum|topic|event|signature|salt|root|slot|role"
    r"|transaction|condition|question|market|pool|feed|domain"
    r"|(?<![a-z])(tx|txs|txn|sig|ids?)(?![a-z])|(?-i:[a-z]I[dD])",
    re.IGNORECASE,
)
# A header of titles that are separated by a delimiter, or aligned with two or more spaces.
_TITLE = r'"?[A-Za-z][\w()#./-]*+(?: [\w()#./-]++)*+"?'
_DELIMITED_HEADER = re.compile(rf"{_TITLE}(?P<delimiter>[,;\t|])(?:{_TITLE}|(?P=delimiter)| )*+")
_ALIGNED_HEADER = re.compile(rf"{_TITLE}(?:  ++{_TITLE})++")


def find_key(content: bytes) -> int | None:
    """The number of a line that seems to hold a private key or a recovery phrase."""
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    text = content.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    suspects = [*_suspect_literals(lines)]
    number, seen = 1, 0
    for position in sorted(_suspect_positions(text)):
        number, seen = number + text.count("\n", seen, position), position
        suspects.append(number)
    return min((n for n in set(suspects) if ESCAPE not in lines[n - 1].lower()), default=None)


def find_key_candidates(text: str) -> Iterator[str]:
    """Each part of `text` that has the format of a key or recovery phrase, whatever its label."""
    for pattern in (_LITERAL, _BYTE_LIST):
        yield from (match[0] for match in pattern.finditer(text))
    yield from (text[start:end] for start, end in _find_phrases(text))


class _TableHeader:
    """The column titles of CSV or of aligned text, such as the output of `history`."""

    def __init__(self, line: str, delimiter: str | None) -> None:
        self._delimiter = delimiter
        self._titles = self._split_cells(line)

    @classmethod
    def parse(cls, line: str) -> _TableHeader | None:
        if len(line) > MAX_TABLE_LINE_CHARACTERS or _LITERAL.search(line):
            return None
        if match := _DELIMITED_HEADER.fullmatch(line):
            return cls(line, match["delimiter"])
        return cls(line, None) if _ALIGNED_HEADER.fullmatch(line) else None

    def _split_cells(self, line: str) -> dict[int, str]:
        """Cells by column index or, in aligned text, by character offset."""
        if self._delimiter is None:
            return {match.start(): match[0] for match in re.finditer(r"\S+(?: \S+)*", line)}
        cells = next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True))
        return dict(enumerate(map(str.strip, cells)))

    def get_titles(self, line: str) -> dict[str, str]:
        """The column title of each cell's text. It is empty if `line` is not a row of the table."""
        cells = self._split_cells(line) if len(line) <= MAX_TABLE_LINE_CHARACTERS else {}
        is_complete = self._delimiter is None or len(cells) == len(self._titles)
        if not (is_complete and cells.keys() <= self._titles.keys()):
            return {}
        return {cell: self._titles[index] for index, cell in cells.items()}


def _suspect_literals(lines: list[str]) -> Iterator[int]:
    """A literal is judged by its column's title, the words before it, or its list's first line."""
    heading, header = "", None
    for number, line in enumerate(lines, 1):
        end = 0
        header = _TableHeader.parse(line) or header
        literals = list(_LITERAL.finditer(line))
        titles = header.get_titles(line) if header and literals else {}
        for found in literals:
            before = line[max(end, found.start() - LABEL_CHARACTERS) : found.start()]
            is_named = re.search(r"[A-Za-z][\w\"'\]]{0,60} {0,9}[=:(/]", before)
            heading = before if is_named else heading
            digits, end = found["hex"], found.end()
            is_number = digits and (len(set(digits)) < 8 or "0" * 16 in digits or digits.isdigit())
            label = titles.get(found[0], heading)
            if _KEY_WORDS.search(label) or not (is_number or _HASH_WORDS.search(label)):
                yield number
        if not end and re.search("[A-Za-z]", line):
            heading = line[:LABEL_CHARACTERS]
        elif not line.strip():
            heading = ""


def _suspect_positions(text: str) -> Iterator[int]:
    yield from (found.start() for found in _CERTAIN.finditer(text))
    for found in _BYTE_LIST.finditer(text):
        values = {int(each) for each in re.findall(r"\d+", found[0])}
        if len(values) > 40 and 200 < max(values) < 256:
            yield found.start()
    yield from (start for start, _ in _find_phrases(text))


def _find_phrases(text: str) -> Iterator[tuple[int, int]]:
    """The start and end offset of each run of at least `PHRASE_WORDS` BIP-39 words."""
    # It comes with either chain. With neither, no phrase can be a wallet here.
    if not find_spec("mnemonic"):
        return
    from mnemonic import Mnemonic

    wordlist = frozenset(Mnemonic("english").wordlist)
    words = re.finditer(r"[^\s\"'=:]+", text)
    for is_in_wordlist, group in groupby(words, key=lambda word: word[0].lower() in wordlist):
        if is_in_wordlist and len(first_words := list(islice(group, PHRASE_WORDS))) == PHRASE_WORDS:
            yield first_words[0].start(), max(word.end() for word in chain(first_words, group))
