"""argparse and absl, as far as they tell which options exist and what their defaults are."""

from __future__ import annotations

import ast
from dataclasses import replace

from ddpfix import libraries
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.launch_facts import ArgumentsParsed
from ddpfix.flow.domain.library_objects import Parser
from ddpfix.flow.domain.objects import Kind, Object, Option, unknown
from ddpfix.flow.domain.values import FALSE, NONE, TRUE, Const, Value, is_none, text_of
from ddpfix.flow.domain.worlds import ALWAYS, NEVER
from ddpfix.flow.interp import containers
from ddpfix.flow.interp.hooks import Hooks
from ddpfix.flow.interp.state import RootState
from ddpfix.libraries.schema import Role


def install(hooks: Hooks) -> None:
    hooks.read_external.add(_flags)
    hooks.call_external.add(_construct)
    hooks.call_missing_method.add(_call_method)


def _flags(state: RootState, dotted: str) -> Value | None:
    if libraries.meaning_of(dotted) is not Role.FLAGS:
        return None
    if Role.FLAGS not in state.environment.fields:
        made = state.environment.fields[Role.FLAGS] = Object("args")
        made.kind = Kind.INSTANCE
    return state.environment.fields[Role.FLAGS]


def _construct(state: RootState, dotted: str, arguments: Arguments) -> Value | None:
    if libraries.meaning_of(dotted) is not Role.PARSER:
        return None
    made = Parser()
    made.site, made.is_complete = state.site(arguments.node), not (arguments.is_open or "parents" in arguments.keywords)
    return made


def _call_method(state: RootState, method: ast.Attribute, parser: Object, arguments: Arguments) -> Value | None:
    if not isinstance(parser, Parser):
        return None
    name = method.attr
    if name == "add_argument":
        _add_argument(state, parser.declared, arguments)
        parser.is_complete &= bool(arguments.positional) and all(map(text_of, arguments.positional))
    elif name == "set_defaults":
        for key, value in arguments.keywords.items():
            if (option := parser.declared.get(key)) and option.action == "store_true":
                is_on = isinstance(value, Const) and value.value is True and isinstance(option.default, Const)
                parser.declared[key] = replace(option, default=TRUE if is_on else unknown())
    elif name in ("add_argument_group", "add_mutually_exclusive_group", "add_subparsers", "add_parser"):
        parser.is_complete &= name.endswith("group")
        return parser
    elif name == "error":
        state.rule_out(ALWAYS if state.frame.nesting else NEVER)
    elif name.startswith("parse_"):
        if is_none(arguments.get(0, "args") or NONE):
            state.record(ArgumentsParsed(state.point(arguments.node), parser, is_strict="known" not in name))
        parsed = Object("args")
        parsed.kind, parsed.options, parsed.created_under = Kind.INSTANCE, parser.declared, state.path
        return containers.sequence(state, [parsed, unknown()]) if "known" in name else parsed
    return unknown()


def _add_argument(state: RootState, declared: dict[str, Option], arguments: Arguments) -> None:
    flags, keywords = tuple(filter(None, map(text_of, arguments.positional))), arguments.keywords
    spelling = next((flag for flag in flags if flag.startswith("--")), flags[0] if flags else "")
    name = text_of(keywords.get("dest")) or spelling.lstrip("-").replace("-", "_")
    if name in declared:  # a second flag sets the same field
        declared[name] = replace(declared[name], flags=declared[name].flags + flags, default=unknown())
        return
    action = text_of(keywords.get("action"))
    default = keywords.get("default", FALSE if action == "store_true" else NONE)
    choices = keywords.get("choices") if is_none(default) is ("required" in keywords) else None
    declared[name] = Option(flags, state.site(arguments.node), default, choices, action)
