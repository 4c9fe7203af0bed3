"""Reads a list of payouts as a spreadsheet saves it. Ambiguous input is refused."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, localcontext
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

MAX_BYTES = 8 * 2**20
MAX_ROWS = 10_000
MAX_TITLE_LINES = 50
# Paid rows are recorded under this prefix and `parse_id`. Changing either pays them again.
KEY_PREFIX = "payout/"

# Titles are compared in lower case, without spaces, hyphens and underscores.
COLUMNS = {
    "id": ("id", "paymentid", "payoutid", "invoiceid"),
    "address": ("address", "to", "wallet", "walletaddress", "recipientaddress", "toaddress"),
    "amount": ("amount",),
    "note": ("note", "message", "memo"),
    "token": ("token", "currency", "asset", "tokenaddress", "tokensymbol"),
    "network": ("network", "chain"),
}
# These hold the address only if no other column does: beside one, they hold a name.
FALLBACK_ADDRESS_TITLES = ("recipient", "receiver", "payee")
REQUIRED = ("id", "address", "amount")
MARKS = {"either": ".,", "point": ".", "comma": ","}

_COLUMN_BY_TITLE = {title: name for name, titles in COLUMNS.items() for title in titles}
# "Amount (USDC)", with round, square or full-width brackets, or "Amount in USDC".
_AMOUNT_TITLE = re.compile(
    r"(?i)amount ?(?:[(\[\uff08] ?(?:in )?|in )(?P<token>[^][()]+?) ?[)\]\uff09]?"
)
# If a column with such a title were ignored, its rows would be paid in the default token.
_CHOOSES_THE_ASSET = re.compile(r"token|currenc|asset|coin|symbol|ticker|network|chain")
_TOTAL_LABEL = re.compile(r"(?i)(grand |sub[ -]?)?totals?:?|sum:?")

_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|"
    "oct(ober)?|nov(ember)?|dec(ember)?"
)
# A spreadsheet saves these in another form, which would be a new id and so a second payment.
_REWRITTEN = re.compile(rf"[\d\W]*(e|t|am|pm|{_MONTH})?[\d\W]*")


class PayoutFileError(ValueError):
    """The file is invalid, so none of it is paid."""


class RowError(NamedTuple):
    line: int
    message: str


@dataclass(frozen=True)
class Payout:
    line: int
    id: str
    address: str
    amount: Decimal
    note: str = ""
    token: str = ""
    network: str = ""

    @property
    def key(self) -> str:
        return KEY_PREFIX + self.id


@dataclass(frozen=True)
class _Header:
    # The name in `COLUMNS` of each column, or None for one that is ignored.
    names: list[str | None]
    # The token that the amount column's title names, if any.
    token: str
    delimiter: str


def read_payouts(path: Path, decimal_mark: str = "either") -> tuple[list[Payout], list[RowError]]:
    """The valid rows, and an error for each other row. Pay nothing if there is an error."""
    header, rows = _read_table(path)
    filled_columns = {
        name
        for _, cells in rows
        if not _is_total(header, cells)
        for name, cell in zip(header.names, cells, strict=False)
        if cell
    }
    payouts: dict[str, Payout] = {}
    totals: dict[int, dict[str, str]] = {}
    errors = []
    for line, cells in rows:
        try:
            row = _parse_cells(header, cells, decimal_mark)
            if _is_total(header, cells):
                totals[line] = _parse_total(row, cells)
                continue
            if not row["address"]:
                raise ValueError("It has no address. Give it one, or remove the row.")
            _check_asset_cells(header, row, cells, filled_columns)
            payout = _parse_payout(line, row, header, decimal_mark)
            if (first := payouts.setdefault(payout.id, payout)) is not payout:
                raise ValueError(f"The id {payout.id!r} is also on line {first.line}.")
        except ValueError as error:
            errors.append(RowError(line, str(error)))
    valid = list(payouts.values())
    # With an invalid row, the sum is unknown.
    return valid, errors or list(_check_totals(valid, totals, decimal_mark))


def _read_table(path: Path) -> tuple[_Header, list[tuple[int, list[str]]]]:
    """The header, and the line number and cells of each row that is not empty."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise PayoutFileError(f"{path.name} is over 8 MiB. Remove the rows that are paid.")
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise PayoutFileError(f'{path.name} is not UTF-8. Save it as "CSV UTF-8".') from None
    except OSError as error:
        raise PayoutFileError(f"{path} cannot be read: {error.strerror}.") from None

    start, delimiter = _find_header(path, lines)
    # Strict, or a quote that is never closed would swallow the rows below it.
    reader = csv.reader(
        (f"{line}\n" for line in lines[start:]),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    try:
        header = _parse_header([_clean_cell(title) for title in next(reader)], delimiter)
        cleaned_rows = ([_clean_cell(cell) for cell in row] for row in reader if any(row))
        numbered_rows = (
            (start + reader.line_num, cells)
            for cells in cleaned_rows
            if any(cells) and _map_titles(cells) != header.names
        )
        # One more than the limit may be a total.
        rows = list(islice(numbered_rows, MAX_ROWS + 2))
        if len(rows) - any(_is_total(header, cells) for _, cells in rows) > MAX_ROWS:
            raise ValueError(f"There are over {MAX_ROWS:,} rows. Remove those that are paid.")
    except (ValueError, csv.Error) as error:
        raise PayoutFileError(f"{path.name}, line {start + reader.line_num}: {error}") from None
    return header, rows


def _clean_cell(cell: str) -> str:
    """Without outer spaces and invisible characters, and with plain spaces inside."""
    visible = "".join(each for each in cell if unicodedata.category(each) != "Cf")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def _map_titles(titles: Sequence[str]) -> list[str | None]:
    folded = [
        "amount" if _AMOUNT_TITLE.fullmatch(title) else re.sub("[ _-]", "", title.casefold())
        for title in titles
    ]
    names = [_COLUMN_BY_TITLE.get(title) for title in folded]
    if "address" in names:
        return names
    return [
        "address" if title in FALLBACK_ADDRESS_TITLES else name
        for title, name in zip(folded, names, strict=True)
    ]


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """The header's line index and its delimiter. The lines above it are a title."""
    missing = list(REQUIRED)
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for delimiter in ",;\t|":
            titles = line.replace('"', "").split(delimiter)
            names = _map_titles([_clean_cell(title) for title in titles])
            missing = min(missing, [name for name in REQUIRED if name not in names], key=len)
            if not missing:
                return index, delimiter
        # Sorting can move the header down, and the rows above it would never be paid.
        if re.search(r"0x[0-9a-fA-F]{40}|[1-9A-HJ-NP-Za-km-z]{43}", line):
            break
    raise PayoutFileError(
        f"{path.name} needs a header with id, address and amount above its rows. "
        f"No column is titled {' or '.join(missing)}."
    )


def _parse_header(titles: list[str], delimiter: str) -> _Header:
    names = _map_titles(titles)
    for name in COLUMNS:
        matching = [title[:40] for title, each in zip(titles, names, strict=True) if each == name]
        if len(matching) > 1 or (name in REQUIRED and not matching):
            raise ValueError(f"The header must have one {name} column, but has {matching}.")
    for title, name in zip(titles, names, strict=True):
        if name is None and _CHOOSES_THE_ASSET.search(title.casefold()):
            raise ValueError(
                f"The column {title[:40]!r} would be ignored. Rename it to token or network if it "
                "selects the asset, and otherwise to something unrelated."
            )
    match = _AMOUNT_TITLE.fullmatch(titles[names.index("amount")])
    return _Header(names, match["token"] if match else "", delimiter)


def _is_total(header: _Header, cells: list[str]) -> bool:
    """Whether the row has a label such as "Total", and no recipient."""
    address = "".join(cells[header.names.index("address") :][:1])
    if address:
        return bool(_TOTAL_LABEL.fullmatch(address))
    return any(map(_TOTAL_LABEL.fullmatch, cells))


def _parse_cells(header: _Header, cells: list[str], decimal_mark: str) -> dict[str, str]:
    """The row's cells by column name."""
    names, index = header.names, header.names.index("amount")
    pair = ",".join(cells[index : index + 2])
    # If the id comes next, a split amount leaves a cell too many.
    could_be_split = len(cells) > index + 1 and (
        len(cells) > len(names) or names[index + 1] != "id"
    )
    if header.delimiter == "," and could_be_split and _parse_readings(pair, decimal_mark):
        raise ValueError(
            f"{pair} could be one amount or two cells. If it is one, write it with "
            "no comma. If two, put amount last, or save the file with semicolons."
        )
    if any(cells[len(names) :]):
        raise ValueError(
            f"It has more cells than the header. Quote any that hold {header.delimiter!r}."
        )
    row = {name: cell for name, cell in zip(names, cells, strict=False) if name}
    return dict.fromkeys(COLUMNS, "") | row


def _check_asset_cells(
    header: _Header, row: dict[str, str], cells: list[str], filled_columns: set[str | None]
) -> None:
    """Refuse a row whose token or network is in doubt."""
    for name in ("token", "network"):
        if not row[name] and name in filled_columns:
            raise ValueError(f"Its {name} is blank, but other rows have one. Fill in every {name}.")
    # Airdrop tools mark the native token with the type "native" and a blank token.
    if "token" in header.names and not row["token"] and "native" in map(str.casefold, cells):
        raise ValueError("Its token is blank, but it is marked native. Write the token's symbol.")
    if header.token and row["token"].casefold() not in ("", header.token.casefold()):
        raise ValueError(
            f"Its token is {row['token'][:50]!r}, but the amounts are in {header.token[:50]!r}. "
            'Rename that column to "amount" if each amount is in the token of its row.'
        )


def _parse_payout(line: int, row: dict[str, str], header: _Header, decimal_mark: str) -> Payout:
    return Payout(
        line=line,
        id=parse_id(row["id"]),
        address=row["address"],
        amount=parse_amount(row["amount"], decimal_mark),
        note=row["note"],
        token=row["token"] or header.token,
        network=row["network"],
    )


def _parse_total(row: dict[str, str], cells: list[str]) -> dict[str, str]:
    """The row without its label, and with no currency sign or symbol around its amount."""
    row = {name: "" if _TOTAL_LABEL.fullmatch(cell) else cell for name, cell in row.items()}
    if not row["amount"] and re.search("[0-9]", "".join(cells)):
        raise ValueError("Its total is not in the amount column. Move it there, or remove the row.")
    number = re.fullmatch(r"[^0-9.,(#-]*+([0-9., '\u2019]++)[^0-9]*+", row["amount"])
    return row | {"amount": number[1].strip()} if number else row


def _check_totals(
    payouts: list[Payout], totals: dict[int, dict[str, str]], decimal_mark: str
) -> Iterator[RowError]:
    """A total must equal the sum of all rows, of those above it, or of those since the last total.

    If it names a token or network, only the rows with that one count.
    """
    # Keyed by (token, network), where "" stands for any.
    file_sums, running_sums, section_sums = (defaultdict(Decimal) for _ in range(3))
    by_line = {payout.line: payout for payout in payouts}
    for payout in payouts:
        _add_amount(file_sums, payout)
    is_section_closed = False
    for line in sorted([*by_line, *totals]):
        if payout := by_line.get(line):
            if is_section_closed:
                section_sums.clear()
            _add_amount(running_sums, payout)
            _add_amount(section_sums, payout)
        elif text := totals[line]["amount"]:
            asset = totals[line]["token"].casefold(), totals[line]["network"].casefold()
            sums = {each.get(asset) for each in (file_sums, running_sums, section_sums)}
            if sums.isdisjoint(_parse_readings(text, decimal_mark)):
                yield RowError(
                    line,
                    f"The total is {text[:40]}, but the file's rows add up to "
                    f"{file_sums.get(asset, Decimal()):f}. Correct the rows or the total.",
                )
        is_section_closed = line in totals


def _add_amount(sums: dict[tuple[str, str], Decimal], payout: Payout) -> None:
    # The default precision of 28 digits would round a sum of amounts with 18 decimals.
    with localcontext(prec=200):
        for asset in set(product(("", payout.token.casefold()), ("", payout.network.casefold()))):
            sums[asset] += payout.amount


def parse_id(text: str) -> str:
    """One spelling for all the ways in which an id may be saved."""
    text = text.removeprefix("'").casefold()
    if not text:
        raise ValueError("It has no id. Give each row its own, and never change or reuse it.")
    if whole := re.fullmatch(r"0*([0-9]{1,11})([.,]0{1,2})?", text):
        return whole[1]
    if len(text) > 200 or _REWRITTEN.fullmatch(text):
        raise ValueError(
            f"The id {text[:40]!r} is too long, or could be saved as a date or another number, "
            "and be paid again. Use up to 11 digits, or a word first, such as pay-17."
        )
    return text


def _parse_readings(text: str, decimal_mark: str) -> set[Decimal]:
    """The value of `text` under each possible decimal mark."""
    values = set()
    for mark in MARKS[decimal_mark]:
        groups = " '\u2019.,".replace(mark, "")
        whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{groups}])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*"
        if found := re.fullmatch(rf"(?P<whole>{whole})(?:[{mark}](?P<part>[0-9]+))?", text):
            digits = re.sub("[^0-9]", "", found["whole"])
            values.add(Decimal(f"0{digits}.{found['part'] or ''}"))
    return values


def parse_amount(text: str, decimal_mark: str = "either") -> Decimal:
    values = _parse_readings(text, decimal_mark)
    if re.fullmatch(r"[\d.,]+[eE][+-]?\d+", text):
        raise ValueError(
            f"The amount {text[:40]} has an exponent, so it may have been rounded. Format the "
            "column as plain numbers."
        )
    if len(values) > 1:
        raise ValueError(
            f"The amount {text} is ambiguous: about {min(values):.0f}, or {max(values)}. Set "
            "decimal_mark to point or comma."
        )
    if not any(values):
        raise ValueError(
            f"The amount {text[:40]!r} is not a number above zero, with no sign or symbol, such "
            f"as 1250{MARKS[decimal_mark][0]}50."
        )
    return values.pop()
