"""Put bugs into working projects by taking their own unwraps out, and count how many ddpfix finds. See README.md."""

from __future__ import annotations

import argparse
import ast
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from corpus import Broken, Ddpfix, Files, Record, add_ddpfix_option, add_options, export, parses, read_records

PLANTED = ".git/planted.json"  # in a mutated tree: the file and line of each unwrap that was taken out
SHARES = ("found", "mended", "safe")
UNWRAPS = re.compile(r"_?(unwrap|unwrap_model|de_parallel|extract_model_from_parallel)")
NO_WRAPPER = re.compile(r"^self$|ema|swa|averag|engine|fsdp|deepspeed", re.IGNORECASE)
WRAPPERS_HAVE = """add_module apply bfloat16 buffers children compile cpu cuda device dim double eval float forward
    gather get_parameter get_submodule half join load_state_dict logger module modules named_buffers named_children
    named_modules named_parameters no_sync parameters requires_grad_ scatter state_dict to train training type
    zero_grad""".split()  # noqa: SIM905


def inside(node: ast.expr) -> ast.expr | None:
    """The `model` of `model.module` or of `unwrap(model)`."""
    if isinstance(node, ast.Attribute) and node.attr == "module":
        return node.value
    if isinstance(node, ast.Call) and len(node.args) == 1 and UNWRAPS.fullmatch(ast.unparse(node.func).split(".")[-1]):
        return node.args[0]
    return None


def unwrapped_reads(tree: ast.Module) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each unwrap whose result is asked for a name that no wrapper has, and what it unwraps."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Attribute) or not isinstance(node.ctx, ast.Load):
            continue
        if node.attr in WRAPPERS_HAVE or node.attr.startswith(("_", "register_")):
            continue
        model = inside(node.value)
        if not isinstance(model, (ast.Name, ast.Attribute, ast.Subscript)) or node.lineno != node.end_lineno:
            continue
        if not NO_WRAPPER.search(ast.unparse(model)) and inside(model) is None:
            yield node.value, model


def mutate(source: bytes) -> tuple[bytes, set[int]]:
    """One file without its unwraps, and the lines that changed."""
    if not parses(source) or source.startswith(b"\xef\xbb\xbf"):
        return source, set()
    lines, changed = source.splitlines(keepends=True), set()
    for whole, model in sorted(unwrapped_reads(ast.parse(source)), key=lambda pair: -pair[0].col_offset):
        line = lines[whole.lineno - 1]
        kept = line[model.col_offset : model.end_col_offset]
        lines[whole.lineno - 1] = line[: whole.col_offset] + kept + line[whole.end_col_offset :]
        changed.add(whole.lineno)
    if not changed or not parses(b"".join(lines)):
        return source, set()
    return b"".join(lines), changed


def plant(files: Files) -> Files:
    mutated, planted = dict(files), []
    for name in sorted(files):
        if name.endswith(".py") and not re.search(r"(^|/)(tests?/|test_|conftest)", name):
            mutated[name], lines = mutate(files[name])
            planted += [(name, line) for line in sorted(lines)]
    return mutated | {PLANTED: json.dumps(planted).encode()}


def mutated_tree(options: argparse.Namespace, project: Record) -> Path:
    return export(options, project["repo"], project["commit"], plant, "-mutated")


def measure(ddpfix: Ddpfix, tree: Path, verbose: bool) -> Counter[str]:
    planted = json.loads((tree / PLANTED).read_bytes())
    fixes: dict[tuple[str, int], list[str | None]] = {}
    for finding in ddpfix.report(tree)["findings"] if planted else []:
        if finding["rule"] == "wrapped-attribute":
            fixes.setdefault((finding["path"], finding["line"]), []).append(finding["fix"])
    tally = Counter(planted=len(planted))
    for name, line in planted:
        offered = fixes.get((name, line), [])
        result = "missed" if not offered else "advice" if None in offered else max(offered)
        tally.update(found=result != "missed", mended=result in ("safe", "unsafe"), safe=result == "safe")
        if verbose and result != "safe":
            text = (tree / name).read_bytes().splitlines()[line - 1].decode(errors="replace").strip()
            print(f"    {result:6} {name}:{line} {text[:110]}")
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    add_ddpfix_option(parser)
    parser.add_argument("-v", action="store_true", help="list the lines that are missed, or found without a safe fix")
    for key in SHARES:
        parser.add_argument(f"--{key}", type=float, default=0, metavar="SHARE", help="fail below this share")
    options = parser.parse_args()
    tallies = []
    projects, ddpfix = read_records(options), Ddpfix.chosen(options)
    for project in projects:
        try:
            tally = measure(ddpfix, mutated_tree(options, project), options.v)
        except Broken as error:
            sys.exit(f"BROKEN {project['repo']}: {error}")
        if tally["planted"]:
            tallies.append(tally)
            counts = ", ".join(f"{tally[key]} {key}" for key in ("planted", *SHARES))
            print(f"{project['repo']}: {counts}", flush=True)
    if not tallies:
        sys.exit("nothing was planted")
    means = {key: sum(tally[key] / tally["planted"] for tally in tallies) / len(tallies) for key in SHARES}
    planted, shown = sum(tally["planted"] for tally in tallies), ", ".join(f"{means[key]:.0%} {key}" for key in SHARES)
    print(f"{planted} lines in {len(tallies)} projects; the mean project has {shown}")
    return int(any(means[key] < getattr(options, key) for key in SHARES))


if __name__ == "__main__":
    sys.exit(main())
