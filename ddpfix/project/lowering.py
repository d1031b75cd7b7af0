"""Syntax that is too new for the running Python, respelled in older forms that keep every position.

All of it works on UTF-8 bytes read as Latin-1, so that a character here is a column of `ast`.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from ddpfix.project.lexing import Literal, literals, mask_literals
from ddpfix.project.nesting import guarded_parse

_NAME = r"[\w\x80-\xff]+"
_STATEMENT_START = r"(?:^|(?<=[;:]))[ \t\f]*"
_GENERIC = re.compile(rf"\b(?:def|class)[ \t]+{_NAME}[ \t]*(?=\[)")
_ALIAS = re.compile(rf"{_STATEMENT_START}(type[ \t]+({_NAME}))[ \t]*(?=[\[=])", re.MULTILINE)
_LAZY_IMPORT = re.compile(rf"{_STATEMENT_START}(lazy[ \t]+(import|from))\b", re.MULTILINE)
_EXCEPT = re.compile(r"^[ \t\f]*except\b[ \t]*(\*?)([^:()\n]*:)?", re.MULTILINE)
_STARRED_ANNOTATION = re.compile(rf"\*{_NAME}[ \t]*:[ \t]*\*")
_BRACKET_OR_STAR = re.compile(r"(?P<subscript>(?<=[\w\])])\[)|[()\[\]{}]|(?<=[\[,])\s*\*")
_BRACKET = re.compile(r"[\[\]]")
_GAP_BETWEEN_STRINGS = re.compile(r"(?:[ \t\f\n]|\\\n)*")


def parse_lowered(text: str) -> ast.Module:
    """Parse code of up to Python 3.15. Type parameters, and the text between a new f-string's fields, are lost."""
    code = text.encode().decode("latin-1")
    strings: set[int] = set()
    characters = list(_lower_strings(code, 0, strings))
    _lower_statements(mask_literals(code), characters)
    tree = guarded_parse("".join(characters).encode("latin-1").decode())
    places = {(code.count("\n", 0, start) + 1, start - code.rfind("\n", 0, start) - 1) for start in strings}
    if places:
        _RestoreStrings(places).visit(tree)
    return tree


def _lower_statements(masked: str, characters: list[str]) -> None:
    for match in _GENERIC.finditer(masked):
        _erase_brackets(masked, match.end(), characters)
    for match in _ALIAS.finditer(masked):
        _erase_brackets(masked, match.end(), characters)
    for match in (*_ALIAS.finditer(masked), *_LAZY_IMPORT.finditer(masked)):
        characters[slice(*match.span(1))] = match[2].ljust(len(match[1]))
    for match in _EXCEPT.finditer(masked):
        characters[slice(*match.span(1))] = " " * len(match[1])
        if match[2]:
            characters[slice(*match.span(2))] = match[2].replace(",", "|")
    for match in (*_STARRED_ANNOTATION.finditer(masked), *_stars_in_subscripts(masked)):
        characters[match.end() - 1] = " "


def _stars_in_subscripts(masked: str) -> Iterator[re.Match[str]]:
    is_subscript = [False]
    for match in _BRACKET_OR_STAR.finditer(masked):
        if match[0] in "([{":
            is_subscript.append(bool(match["subscript"]))
        elif match[0] in ")]}":
            is_subscript = is_subscript[:-1] or [False]
        elif is_subscript[-1]:
            yield match


def _erase_brackets(masked: str, start: int, characters: list[str]) -> None:
    depth = 0
    for bracket in _BRACKET.finditer(masked, start) if masked[start] == "[" else ():
        depth += 1 if bracket[0] == "[" else -1
        if depth == 0:
            # A backslash at the end of a line moves nothing, and keeps the statement in one piece.
            erased = characters[start : bracket.end()]
            characters[start : bracket.end()] = ["\\\n" if character == "\n" else " " for character in erased]
            return


def _lower_strings(code: str, offset: int, lowered: set[int]) -> str:
    """Turn each f-string that is too new into a list of its fields, and note in `lowered` where it starts."""
    characters = list(code)
    for run in _runs_of_strings(code, enclosed=offset > 0):
        start, end = run[0].start, run[-1].end
        if end > len(code) or code[end - 1] not in "'\"" or _is_understood(code[start:end]):
            continue
        fields = [field for literal in run for field in literal.fields]
        if not fields and code[start] not in "tT":
            continue
        characters[start:end] = "[" + re.sub(r"[^\n]", " ", code[start + 1 : end - 1]) + "]"
        for first, last in fields:
            characters[first : last + 1] = _lower_strings(code[first:last], offset + first, lowered) + ","
        lowered.add(offset + start)
    return "".join(characters)


def _runs_of_strings(code: str, *, enclosed: bool) -> Iterator[list[Literal]]:
    """The strings, in the groups that Python joins into one."""
    masked = mask_literals(code)
    run: list[Literal] = []
    depth, position = int(enclosed), 0
    for literal in literals(code):
        if literal.is_comment:
            continue
        gap = masked[position : literal.start]
        depth += sum(map(gap.count, "([{")) - sum(map(gap.count, ")]}"))
        ends_statement = depth <= 0 and "\n" in gap.replace("\\\n", "")
        if run and (ends_statement or not _GAP_BETWEEN_STRINGS.fullmatch(gap)):
            yield run
            run = []
        run.append(literal)
        position = literal.end
    if run:
        yield run


def _is_understood(strings: str) -> bool:
    try:
        expression = ast.parse(f"({strings.encode('latin-1').decode()})", mode="eval").body
    except SyntaxError:
        return False
    return isinstance(expression, ast.Constant | ast.JoinedStr)


class _RestoreStrings(ast.NodeTransformer):
    def __init__(self, places: set[tuple[int, int]]) -> None:
        self.places = places

    def visit_List(self, node: ast.List) -> ast.expr:
        self.generic_visit(node)
        if (node.lineno, node.col_offset) not in self.places:
            return node
        fields: list[ast.expr] = [ast.copy_location(ast.FormattedValue(field, -1, None), node) for field in node.elts]
        return ast.copy_location(ast.JoinedStr(fields), node)
