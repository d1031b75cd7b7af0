"""argparse, as far as it tells which options exist and what their defaults are."""

from __future__ import annotations

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.values import ALWAYS_ON, NONE, Const, Kind, Object, Relevance, Value, is_none, text_of, unknown
from ddpfix.flow.domain.worlds import ALWAYS, NEVER
from ddpfix.flow.interp import containers
from ddpfix.flow.interp.state import RootState

_SWITCH = Const(False)
"""The default of an option that can only be turned on."""


def parser() -> Object:
    made = Object("parser")
    made.kind, made.relevance, made.defaults = Kind.PARSER, Relevance.TRACKED, {}
    return made


def call_method(state: RootState, parser: Object, name: str, arguments: Arguments) -> Value:
    defaults = parser.defaults if parser.defaults is not None else {}
    if name == "add_argument":
        _add_argument(defaults, arguments)
    elif name == "set_defaults":
        for key, value in arguments.keywords.items():
            if defaults.get(key) in (ALWAYS_ON, _SWITCH):
                defaults[key] = ALWAYS_ON if isinstance(value, Const) and value.value is True else unknown()
    elif name in ("add_argument_group", "add_mutually_exclusive_group", "add_subparsers", "add_parser"):
        return parser
    elif name == "error":
        state.rule_out(ALWAYS if state.frame.nesting else NEVER)
    elif name.startswith("parse_"):
        parsed = Object("args")
        parsed.kind, parsed.defaults, parsed.created_under = Kind.INSTANCE, defaults, state.path
        return containers.sequence(state, [parsed, unknown()]) if "known" in name else parsed
    return unknown()


def _add_argument(defaults: dict[str, Value], arguments: Arguments) -> None:
    flags = [flag for flag in map(text_of, arguments.positional) if flag]
    spelling = next((flag for flag in flags if flag.startswith("--")), flags[0] if flags else "")
    name = text_of(arguments.keywords.get("dest")) or spelling.lstrip("-").replace("-", "_")
    default = arguments.keywords.get("default", NONE)
    is_switch = text_of(arguments.keywords.get("action")) == "store_true"
    if is_switch and isinstance(default, Const) and name not in defaults:
        default = ALWAYS_ON if default.value is True else _SWITCH
    elif name in defaults:
        default = unknown()
    defaults[name] = default
    choices = arguments.keywords.get("choices")
    if choices and (is_none(default) is ("required" in arguments.keywords)):
        defaults[f"{name} choices"] = choices
