"""Escaping of user text, so that neither a spreadsheet nor a terminal interprets it."""

import re

_SIGNED_NUMBER = r"[+-](?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
FORMULA_START = rf"(?!{_SIGNED_NUMBER}$)[=+\-@\t\r]"
"""The pattern for the start of a cell that a spreadsheet evaluates. A plain number such as -12 does not match."""
_ESCAPABLE_TEXT = re.compile(f"'*{FORMULA_START}")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def escape_formula(text: str) -> str:
    """Return `text` with a leading apostrophe if it is a formula, or apostrophes followed by a formula."""
    return f"'{text}" if _ESCAPABLE_TEXT.match(text) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`. An apostrophe that precedes no formula in `text`, as in 's-Hertogenbosch, is kept."""
    return text.removeprefix("'") if _ESCAPABLE_TEXT.match(text) else text


def replace_control_characters(text: str) -> str:
    """Return `text` with "?" for each control character other than the line feed."""
    return _CONTROL_CHARACTER.sub("?", text)
