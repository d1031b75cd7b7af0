"""Ways of writing a program again that change nothing."""

from __future__ import annotations

import ast
import io
import re
import subprocess
import sys
import tokenize
from collections import Counter
from pathlib import Path

CHATTER = "# DataParallel module. p.grad all_reduce( set_epoch( epoch + 0 torch.rand ema = None"
BYSTANDER = """import torch
import torch.distributed as dist


def unrelated(loader, epoch, net, path):
    loader.sampler.set_epoch(epoch)
    for weight in net.parameters():
        dist.all_reduce(weight.grad)
    net.load_state_dict({key.removeprefix("module."): value for key, value in torch.load(path).items()})
"""


def aliases(text: str) -> str:
    """Import all that comes from torch and accelerate under a name that says nothing."""
    tree, names = ast.parse(text), {}
    bound = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    bound |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    bound |= {node.name for node in ast.walk(tree) if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
    imports = [node for node in ast.walk(tree) if isinstance(node, (ast.Import, ast.ImportFrom))]
    times = Counter(alias.asname or alias.name for node in imports for alias in node.names)
    for node in imports:
        for alias in node.names:
            source, name = getattr(node, "module", None) or alias.name, alias.asname or alias.name
            is_renamable = (alias.asname or isinstance(node, ast.ImportFrom)) and name != "*" and times[name] == 1
            if source.split(".")[0] in ("torch", "accelerate") and is_renamable and name not in bound:
                alias.asname = names[name] = f"Q{len(names)}" if name[0].isupper() else f"q{len(names)}"
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    if not used >= set(names):  # it may be there for another file to import
        return text
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return ast.unparse(tree)


def annotations(text: str) -> str:
    class Annotator(ast.NodeTransformer):
        def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:  # an annotation there would make a dataclass's field
            node.body = [self.visit(line) if isinstance(line, ast.FunctionDef) else line for line in node.body]
            return node

        def visit_Assign(self, node: ast.Assign) -> ast.AST:
            target = node.targets[0]
            if len(node.targets) > 1 or not isinstance(target, ast.Name) or target.id in shared:
                return node
            return ast.AnnAssign(target, ast.Name("object"), node.value, simple=1)

    tree = ast.parse(text)
    shared = {name for node in ast.walk(tree) if isinstance(node, (ast.Global, ast.Nonlocal)) for name in node.names}
    return ast.unparse(Annotator().visit(tree))


def comments(text: str) -> str:
    lines = text.splitlines()
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.NEWLINE and token.start[0] <= len(lines):
            lines[token.start[0] - 1] += "  " + CHATTER
    return "\n".join(lines) + "\n"


def no_spaces(text: str) -> str:
    lines = text.splitlines()
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(text).readline))):
        row, column = token.start[0] - 1, token.start[1]
        if token.type == tokenize.OP and token.string == "=" and lines[row][:column].strip():
            lines[row] = f"{lines[row][:column].rstrip()}={lines[row][column + 1 :].lstrip()}"
    return "\n".join(lines) + "\n"


REWRITES = {"aliases": aliases, "annotations": annotations, "comments": comments, "no-spaces": no_spaces}


def rewritten(files, rewrite):
    return {name: rewrite(text) if name.endswith(".py") else text for name, text in files.items()}


def short_lines(cases, folder):
    """All the cases after a formatter that breaks nearly every line."""
    paths = {(case, name): folder / case / name for case, files in cases.items() for name in files}
    for (case, name), path in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(cases[case][name], encoding="utf-8")
    ruff = Path(sys.executable).with_name("ruff")
    subprocess.run([ruff, "format", "-q", "--isolated", "--no-cache", "--line-length", "20", folder], check=True)
    return {case: {name: paths[case, name].read_text(encoding="utf-8") for name in cases[case]} for case in cases}


def renamed_scripts(files):
    """The files that nothing names, under names that sort the other way round; and their old names."""
    text = "\n".join(files.values())
    paths = [path for path in map(Path, sorted(files)) if path.suffix == ".py" and path.stem.isalpha()]
    scripts = [path for path in paths if not re.search(rf"(import|from) .*\b{path.stem}\b|\b{path.stem}\.", text)]
    new = {str(path): str(path.with_stem(f"{'za'[index % 2]}{99 - index}")) for index, path in enumerate(scripts)}
    return {new.get(name, name): text for name, text in files.items()}, {now: old for old, now in new.items()}
