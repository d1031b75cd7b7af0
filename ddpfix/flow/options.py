"""argparse, as far as it tells which options exist and what their defaults are."""

from __future__ import annotations

from ddpfix.flow import containers
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.conditions import ALWAYS, NEVER
from ddpfix.flow.state import Run
from ddpfix.flow.values import ALWAYS_ON, NONE, Const, Kind, Object, Value, Weight, data, is_none, text_of

_SWITCH = Const(False)
"""The default of an option that can only be turned on."""


def parser() -> Object:
    made = Object("parser")
    made.kind, made.weight, made.defaults = Kind.PARSER, Weight.CARGO, {}
    return made


def call_method(run: Run, parser: Object, name: str, arguments: Arguments) -> Value:
    defaults = parser.defaults if parser.defaults is not None else {}
    if name == "add_argument":
        _add_argument(defaults, arguments)
    elif name == "set_defaults":
        for key, value in arguments.keywords.items():
            if defaults.get(key) in (ALWAYS_ON, _SWITCH):
                defaults[key] = ALWAYS_ON if isinstance(value, Const) and value.value is True else data()
    elif name in ("add_argument_group", "add_mutually_exclusive_group", "add_subparsers", "add_parser"):
        return parser
    elif name == "error":
        run.rule_out(ALWAYS if run.frame.nesting else NEVER)
    elif name.startswith("parse_"):
        parsed = Object("args")
        parsed.kind, parsed.defaults, parsed.born = Kind.INSTANCE, defaults, run.path
        return containers.sequence(run, [parsed, data()]) if "known" in name else parsed
    return data()


def _add_argument(defaults: dict[str, Value], arguments: Arguments) -> None:
    flags = [flag for flag in map(text_of, arguments.positional) if flag]
    spelling = next((flag for flag in flags if flag.startswith("--")), flags[0] if flags else "")
    name = text_of(arguments.keywords.get("dest")) or spelling.lstrip("-").replace("-", "_")
    default = arguments.keywords.get("default", NONE)
    is_switch = text_of(arguments.keywords.get("action")) == "store_true"
    if is_switch and isinstance(default, Const) and name not in defaults:
        default = ALWAYS_ON if default.value is True else _SWITCH
    elif name in defaults:
        default = data()
    defaults[name] = default
    choices = arguments.keywords.get("choices")
    if choices and (is_none(default) is ("required" in arguments.keywords)):
        defaults[f"{name} choices"] = choices
