"""Which code is worth interpreting. Most of a project has nothing to do with the launch, and is passed over."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.classes import Class
from ddpfix.flow.domain.values import Checkpoint, Function, Object, Relevance, Value, possible
from ddpfix.flow.index.codebase import Codebase
from ddpfix.flow.index.modules import Module
from ddpfix.flow.index.syntax import DEFS, last_name, statements, targets
from ddpfix.libraries import FACTORY_KEYWORDS
from ddpfix.libraries.schema import words

# Each pattern starts with a literal, which `re` finds fast; what must stand before it is checked by looking behind.
_MARKERS = (
    r"Parallel(?<=DataParallel)",
    r"distributed(?:(?<=torch\.distributed)|(?<=import distributed)|(?<=\.distributed)\b|(?<=if distributed))",
    r"dist\.(?<!\wdist\.)(?:all_|barrier|broadcast|destroy|gather|get_|init_|is_|new_g|reduce|scatter)",
    r"rank(?:(?<=get_rank)|(?<=local_rank)|(?<=global_rank)|(?<![a-z]rank)(?<!lora_rank)"
    r"(?:['\"]\]|\(\))? *(?:[=!]=|[<>]|in |not in |: *[#\r\n]))",
    r"RANK(?<![A-Z]RANK)\b",
    r"_SIZE(?<=WORLD_SIZE)",
    r"_ma(?:(?<=is_ma)(?:in|ster)|in_process(?!_first))",
    r"ccelerator(?:\(|\.(?:prepare|wait_for|gather|reduce))",
    r"Sampler(?<=DistributedSampler)",
    r"spawn[('\"]",
    r"ema(?<![A-Za-z]ema)(?![a-z])\w* = ",
    r"_model\((?:(?<=auto_model\()|(?<=prepare_model\())",
    r"DDP\w*\(",
)
_BYTE_MARKERS = [re.compile(marker.encode()) for marker in _MARKERS]
_TEXT_MARKERS = [re.compile(marker) for marker in (*_MARKERS, "device_count", r"world_size\(?\)? *[=<>]")]
# A function with one of these words is interpreted when it is called, but does not make its callers relevant.
_LOCAL_WORDS = FACTORY_KEYWORDS | words("""
    ArgumentParser backward DataLoader distributed elastic_launch exit global load_state_dict rank set_epoch world_size
""")
_MAKES = re.compile(r"(DataParallel|DDP\w*|ccelerator\.prepare\w*|auto_model|\.prepare_model|DistributedSampler)\(")
_MAKES_OR_STARTS = re.compile(rf"{_MAKES.pattern}|init_process_group\(")
_KEEPS_ONE_RANKS_OBJECT = re.compile(r"(rank|main|master|worker).*(: *(#.*)?\n(\s*#.*\n)*\s+self\.\w+ = |else None)")
_TRAINER_HOOK = re.compile(rb"def (compute_loss|training_step)\(")
_COMMON_METHODS = frozenset({"__init__", "forward", "get", "update", "load", "save", "log", "add", "reset", "step"})
_MOST_NAMESAKES = 3
_SMALL_FUNCTION = 5

Definition = tuple[Module, ast.AST]


class RelevanceIndex:
    def __init__(self, codebase: Codebase) -> None:
        self.wanted: list[str] = []
        """Further texts that make a function worth running."""
        self.shared: set[tuple[str, str]] = set()
        """The modules' variables that functions have stored something of weight in, as `(module, name)`."""
        self._codebase = codebase
        self._extra = [name.rpartition(".")[2] + "(" for name in codebase.project.config.wrappers]
        self._marked_lines: dict[Module, list[int]] = {}
        self._definitions: dict[Module, dict[str, list[ast.AST]]] = {}
        self._known: dict[str, list[Definition]] = defaultdict(list)
        self._reaches: dict[ast.AST, bool] = {}
        self._makers: set[str] = set()
        self._tracked_fields: dict[Class, set[str]] = {}
        self._uses_of_self: dict[ast.AST, frozenset[str]] = {}
        self._small: dict[ast.AST, bool] = {}
        self._closures: dict[tuple[Class, ast.AST], frozenset[str]] = {}

    def marked_files(self) -> list[Path]:
        """The files that wrap, test a rank or call `torch.distributed`."""
        extra = [word.encode() for word in (*self._extra, *(f"{keyword}=" for keyword in FACTORY_KEYWORDS))]
        return [
            path
            for path, raw in self._codebase.contents
            if any(marker.search(raw) for marker in _BYTE_MARKERS)
            or any(word in raw for word in extra)
            or (b"Trainer" in raw and _TRAINER_HOOK.search(raw))
        ]

    def learn(self, module: Module) -> None:
        """Let calls by name from other files lead to this module's functions."""
        for name, nodes in self.definitions(module).items():
            self._known[name] += [(module, node) for node in nodes]

    def definitions(self, module: Module) -> dict[str, list[ast.AST]]:
        """A module's functions and methods by name. A constructor goes by its class's name."""
        if module not in self._definitions:
            found: dict[str, list[ast.AST]] = defaultdict(list)
            for statement in statements(module.tree.body):
                if isinstance(statement, DEFS):
                    found[statement.name].append(statement)
                elif isinstance(statement, ast.ClassDef):
                    for method in statement.body:
                        if isinstance(method, DEFS):
                            found[statement.name if method.name == "__init__" else method.name].append(method)
            self._definitions[module] = dict(found)
        return self._definitions[module]

    def exports(self, module: Module) -> list[str]:
        """The top-level names through which a wrapper, a sampler or an answer about the rank may reach importers."""
        found: dict[ast.stmt, list[str]] = {}
        makers = -1
        while makers < len(self._makers):  # a function may call a maker that is defined below it
            makers = len(self._makers)
            lines = [line for line in statements(module.tree.body) if not found.get(line)]
            found.update({line: self._exported_by(module, line) for line in lines})
        return [name for names in found.values() for name in names]

    def _exported_by(self, module: Module, line: ast.stmt) -> list[str]:
        if isinstance(line, ast.Assign):
            is_fact = self.is_marked(module, line) and not isinstance(line.value, ast.Dict | ast.List)
            return [last_name(target) for target in targets(line)] if is_fact else []
        if not isinstance(line, (*DEFS, ast.ClassDef)) or line.name == "main":
            return []
        text = module.lines_of(line)
        is_class = isinstance(line, ast.ClassDef)
        makes = self.is_marked(module, line) and (_MAKES if is_class else _MAKES_OR_STARTS).search(text)
        if makes or self.extends_a_maker(line) or (not is_class and any(f"{name}(" in text for name in self._makers)):
            self._makers.add(line.name)
            return [line.name]
        if not self.is_marked(module, line):
            return []
        if is_class and _KEEPS_ONE_RANKS_OBJECT.search(text):
            self._makers.add(line.name)
            return [line.name]
        return [line.name] if not is_class and (self.is_small(line) or ("return " in text and "None" in text)) else []

    def makes_a_wrapper(self, function: Function) -> bool:
        module, node = function.module, function.node
        return self.is_marked(module, node) and any(call in module.lines_of(node) for call in ("DataParallel(", "DDP("))

    def extends_a_maker(self, node: ast.AST) -> bool:
        return isinstance(node, ast.ClassDef) and any(last_name(base) in self._makers for base in node.bases)

    def reads_tracked_field(self, cls: Class, method: Function) -> bool:
        """Whether a method reads a field that its class assigns where the launch is spoken of."""
        if cls not in self._tracked_fields:
            self._tracked_fields[cls] = {
                name
                for own in cls.lineage
                for name, stores in own.own_stores.items()
                if any(self._may_store_tracked(own.module, storing, statement) for storing, statement in stores)
            }
        return not self._tracked_fields[cls].isdisjoint(method.module.words(method.node))

    def _may_store_tracked(self, module: Module, method: ast.AST, statement: ast.stmt) -> bool:
        text = module.lines_of(statement)
        is_made = any(f"{name}(" in text for name in self._makers)
        return is_made or self.is_marked(module, method) or (text.endswith(")") and self.reaches(module, statement))

    def uses_of_self(self, method: Function) -> frozenset[str]:
        """The names that a method reads from `self`."""
        if method.node not in self._uses_of_self:
            text = method.module.lines_of(method.node)
            names = re.findall(r"(?:self|super\([\w, ]*\))\.(\w+)", text)
            handed = ["(self)"] if len(re.findall(r"self[,)]", text)) > 1 + text.count("self).") else []
            self._uses_of_self[method.node] = frozenset(names + handed) - {method.name}
        return self._uses_of_self[method.node]

    def is_marked(self, module: Module, node: ast.AST) -> bool:
        """Whether the launch is spoken of on a node's own lines."""
        if module not in self._marked_lines:
            self._marked_lines[module] = self._find_marked_lines(module.text)
        lines, point = self._marked_lines[module], vars(node)
        index = bisect_left(lines, point["lineno"])
        return index < len(lines) and lines[index] <= point["end_lineno"]

    def _find_marked_lines(self, text: str) -> list[int]:
        markers = [*_TEXT_MARKERS, *(re.compile(re.escape(word)) for word in self._extra)]
        lines, line, previous = [], 1, 0
        for offset in sorted(match.start() for marker in markers for match in marker.finditer(text)):
            line += text.count("\n", previous, offset)
            previous = offset
            lines.append(line)
        return lines

    def reaches(self, module: Module, node: ast.AST) -> bool:
        """Whether a function speaks of the launch, or seems to call one that does."""
        found = self._reaches.get(node)
        if found is None:
            self._reaches[node] = False
            found = self.is_marked(module, node) or any(self.reaches(*callee) for callee in self._callees(module, node))
            self._reaches[node] = found
        return found

    def _callees(self, module: Module, node: ast.AST) -> Iterator[Definition]:
        own, used, text = self.definitions(module), module.words(node), module.lines_of(node)
        for word in sorted((own.keys() & used) - _COMMON_METHODS):
            if f"{word}(" in text or f"{word}," in text:
                yield from ((module, callee) for callee in own[word])
        for word in sorted(set(filter(self._known.__contains__, used)) - _COMMON_METHODS):
            if len(self._known[word]) <= _MOST_NAMESAKES and (f"{word}(" in text or f"{word}," in text):
                yield from self._known[word]

    def matters(self, function: Function, arguments: Arguments, receiver: Value | None) -> bool:
        """Whether this call is worth interpreting."""
        module, node = function.module, function.node
        given = [value for value in arguments if value.relevance and value is not receiver]
        if any(value.relevance is Relevance.TRACKED or not isinstance(value, Object) for value in given):
            return True
        if (
            any(isinstance(value, Function) for value in arguments)
            or self._is_accessor(function, arguments)
            or self.reaches(module, node)
        ):
            return True
        used = module.words(node)
        if any(holder in used and name in used for holder, name in self.shared):
            return True
        if "module" in used and any(type(value) is Checkpoint for value in arguments):
            return True
        if not used.isdisjoint(_LOCAL_WORDS) or any(
            not used.isdisjoint(scope.tracked_fields) for scope in _scopes(function)
        ):
            return True
        if isinstance(receiver, Object) and receiver.cls and receiver.tracked_fields:
            return not self.words_with_callees(receiver.cls, function).isdisjoint(receiver.tracked_fields | {"(self)"})
        return any(not used.isdisjoint(held.tracked_fields) for held in _objects(given))

    def _is_accessor(self, function: Function, arguments: Arguments) -> bool:
        """A question without arguments, such as `is_torch_available()`, is one fact however it is answered."""
        is_question = function.name.startswith("is_") and not (arguments.positional or arguments.keywords)
        return not is_question and self.is_small(function.node)

    def is_small(self, node: ast.AST) -> bool:
        """Accessors such as `exists(x)` are cheap, and pass facts along."""
        found = self._small.get(node)
        if found is None:
            body = list(statements(node.body)) if isinstance(node, DEFS) else []
            found = self._small[node] = len(body) <= _SMALL_FUNCTION and (not body or isinstance(body[-1], ast.Return))
        return found

    def words_with_callees(self, cls: Class, method: Function) -> frozenset[str]:
        """The names that a method, and those that it calls, use on `self`; "(self)" if it hands `self` to others."""
        key = (cls, method.node)
        if key not in self._closures:
            names, pending = {method.name}, [method.name]
            while pending:
                name = pending.pop()
                for owner in cls.lineage:
                    if isinstance(owner.members.get(name), DEFS) and isinstance(
                        current := owner.member(name), Function
                    ):
                        fresh = self.uses_of_self(current) - names
                        names |= fresh
                        pending += fresh
            self._closures[key] = frozenset(names)
        return self._closures[key]


def _scopes(function: Function) -> Iterator[Object]:
    scope = function.scope
    while scope.outer:
        yield scope
        scope = scope.outer
    yield scope


def _objects(values: Iterable[Value]) -> Iterator[Object]:
    return (option for value in values for option in possible(value) if isinstance(option, Object))
