"""Keeping other people's text from acting on a terminal, or on the log of a CI job."""

from __future__ import annotations

import unicodedata


def escape(text: str, encoding: str = "utf-8") -> str:
    """One line, in which control characters, and those that `encoding` lacks, are spelled as Python's escapes."""
    if not text.isprintable():
        text = "".join(map(_shown, text))
    # GitHub's runner obeys its older form of command anywhere in a line.
    return text.replace("##[", r"##\x5b").encode(encoding, "backslashreplace").decode(encoding)


def escape_code(code: str, encoding: str = "utf-8") -> str:
    """Like `escape`, but the white space that is at home in source code stays white."""
    return escape(code.replace("\t", "    ").replace("\f", ""), encoding)


def _shown(character: str) -> str:
    is_harmless = character.isprintable() or unicodedata.category(character) == "Zs"
    return character if is_harmless else character.encode("unicode_escape").decode()
