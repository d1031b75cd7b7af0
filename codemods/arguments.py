"""`AddArgument`: give a call one more argument, laid out as the others are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import libcst as cst

from codemods.edits import AddArgument
from codemods.errors import EditError
from codemods.parsed import Parsed


class ArgumentAdder(cst.CSTTransformer):
    def __init__(self, parsed: Parsed, edits: Iterable[AddArgument]) -> None:
        self._arguments: dict[cst.CSTNode, list[cst.Arg]] = defaultdict(list)
        for edit in edits:
            call = parsed.expression_at(edit.call)
            if not isinstance(call, cst.Call):
                raise EditError(f"no call is at line {edit.call.line}")
            quotes = (one.value.quote[0] for one in call.args if isinstance(one.value, cst.SimpleString))
            style = replace(parsed.style, quote=next(quotes, parsed.style.quote))
            self._arguments[call] += cst.ensure_type(style.expression(f"f({edit.code})"), cst.Call).args

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        for argument in self._arguments.get(original_node, ()):
            first = next((index for index, old in enumerate(updated_node.args) if old.keyword or old.star == "**"), 0)
            if first and not argument.keyword:
                args = list(updated_node.args)
                args.insert(first, argument.with_changes(comma=_without_comment(args[first - 1].comma)))
                updated_node = updated_node.with_changes(args=args)
            else:
                updated_node = _appended(updated_node, argument)
        return updated_node


def _without_comment(comma: cst.Comma | cst.MaybeSentinel) -> cst.Comma:
    gap = cst.ensure_type(comma, cst.Comma).whitespace_after
    if isinstance(gap, cst.ParenthesizedWhitespace):
        gap = gap.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
    return cst.Comma(whitespace_after=gap)


def _appended(call: cst.Call, new: cst.Arg) -> cst.Call:
    if not call.args:
        return call.with_changes(args=[new])
    *others, last = call.args
    above = cst.ensure_type(others[-1].comma, cst.Comma).whitespace_after if others else call.whitespace_before_args
    comma = last.comma if isinstance(last.comma, cst.Comma) else None
    end = comma.whitespace_after if comma else last.whitespace_after_arg
    gap: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
    if isinstance(above, cst.ParenthesizedWhitespace):  # the last one has a line of its own, and keeps its comment
        gap = above.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
        if isinstance(end, cst.ParenthesizedWhitespace):
            gap, end = gap.with_changes(first_line=end.first_line), end.with_changes(first_line=gap.first_line)
    last = last.with_changes(comma=cst.Comma(whitespace_after=gap), whitespace_after_arg=cst.SimpleWhitespace(""))
    new = (
        new.with_changes(comma=cst.Comma(whitespace_after=end)) if comma else new.with_changes(whitespace_after_arg=end)
    )
    return call.with_changes(args=[*others, last, new])
