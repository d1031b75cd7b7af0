"""A backward slice on the tree: the code that a value may come of, whichever way the branches go."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from ddpfix.flow import guesses
from ddpfix.flow.domain.objects import Frame, Object
from ddpfix.flow.domain.values import NONE, Value, is_launch_number
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import DEFS, chain_of, identifier_of, is_self, last_name, value_of
from ddpfix.libraries.randomness import DRAWS, NOISE, OWN_GENERATORS, SEEDERS
from ddpfix.query import definitions, exemptions
from ddpfix.query.results import Query

_MOST_SITES = 200
_PLACING = ("cuda", "to")


@dataclass
class Slice:
    may_differ: bool = False
    """It may depend on the rank, or comes of something that we cannot see."""
    draws: dict[str, Site] = field(default_factory=dict)
    """For each package whose random generator it uses, a place that does."""
    names: set[str] = field(default_factory=set)
    """The dotted names of libraries in it, and the names of its classes' methods."""

    ends: set[ast.AST] = field(default_factory=set)
    """Those that it came to."""

    @property
    def packages(self) -> set[str]:
        return {name.partition(".")[0] for name in self.names if "." in name}


def slice_of(query: Query, frame: Frame, start: Iterable[ast.AST], ends: Collection[ast.AST] = ()) -> Slice:
    """`ends` are not looked into. Nor is the device that a tensor goes to, which leaves its values as they are."""
    slicer = _Slicer(query, frame, ends)
    slicer.add(frame.module, start)
    for site in slicer.pending:
        slicer.visit(site)
        slicer.found.may_differ |= len(slicer.pending) > _MOST_SITES
        if slicer.found.may_differ:
            break
    return slicer.found


def _is_a_store(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)


def _is_about_the_launch(name: str) -> bool:
    return name.isidentifier() and (guesses.is_launch_like(name) or guesses.hint_of(name) is not None)


class _Slicer:
    def __init__(self, query: Query, frame: Frame, ends: Collection[ast.AST]) -> None:
        self.query, self.found, self.seen = query, Slice(), set[ast.AST]()
        self.ends = ends
        self.followed: set[tuple[ast.AST, tuple[str, ...]]] = set()
        self.pending: list[Site] = []
        self.frames: dict[ast.AST, Frame] = {}
        running: Frame | None = frame
        while running:
            self.frames.setdefault(running.scope_node, running)
            running = running.caller

    def add(self, module: Module, nodes: Iterable[ast.AST]) -> None:
        for node in nodes:
            if node in self.ends:
                self.found.ends.add(node)
            elif node not in self.seen:
                self.seen.add(node)
                self.pending.append(Site(module, node))

    def add_sites(self, sites: Iterable[Site]) -> None:
        for module, node in sites:
            self.add(module, [node])

    def visit(self, site: Site) -> None:
        module, node = site
        name = identifier_of(node)
        if isinstance(node, ast.keyword) and name == "device":
            return
        if isinstance(node, (*DEFS, ast.ClassDef)):
            self._visit_definition(site)
        elif name and _is_about_the_launch(name):
            self.found.may_differ = True
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _PLACING:
            self.add(module, [node.func.value])
        elif isinstance(node, ast.Call) and module.dotted(node.func) in NOISE:
            self.add(module, [node.func, *(word for word in node.keywords if word.arg == "generator")])
        elif isinstance(node, ast.Name | ast.Attribute) and chain_of(node):
            self._visit_reference(site)
        elif isinstance(node, ast.arg):
            self._visit_parameter(site)
        else:
            self.add(module, (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr_context)))

    def _visit_definition(self, site: Site) -> None:
        """A function or a class counts whole. What it is given is in the slice with its call."""
        (module, node), used = site, site.references
        self.found.may_differ |= any(map(_is_about_the_launch, used.names | used.strings))
        self.found.names.update(module.body(node).methods if isinstance(node, ast.ClassDef) else ())
        for chain in sorted(used.chains) if not self.found.may_differ else ():
            if isinstance(meant := self.query.codebase.lookup(module, chain), str):
                self._note_library(site, meant)
            else:
                self.add_sites(meant)

    def _note_library(self, site: Site, dotted: str) -> None:
        self.found.names.add(dotted)
        self.found.may_differ |= guesses.is_launch_like(dotted) or dotted.endswith(("getpid", "get_worker_info"))
        if dotted.startswith(DRAWS) and dotted not in SEEDERS:
            self.found.draws.setdefault(dotted if dotted in OWN_GENERATORS else dotted.partition(".")[0], site)

    def _visit_reference(self, site: Site) -> None:
        (module, node), chain, query = site, chain_of(site.node), self.query
        if (module.scope_of(node), chain) in self.followed:
            return
        self.followed.add((module.scope_of(node), chain))
        meant = definitions.resolve(query, site)
        if isinstance(meant, str):
            self._note_library(site, meant)
        elif meant:
            self.add_sites(meant)
        elif isinstance(node, ast.Attribute):
            others = query.program.own_modules_with(".".join(chain[-2:])) if chain[0] != "self" else ()
            named = (Site(one, found) for one in dict.fromkeys([module, *others]) for found in one.find(node.attr))
            stores = [one for one in named if _is_a_store(one.node) and chain_of(one.node)[-2:] == chain[-2:]]
            for store in stores:
                self._add_statement(*store)
            self._add_changes(site, node.attr)
            holder = self._value_of(Site(module, node.value))
            if is_self(node.value):  # of that and of parsed options, only the field counts
                self.found.may_differ |= not stores
            elif not (isinstance(holder, Object) and holder.options is not None):
                self.add(module, [node.value])
        elif is_launch_number(self._value_of(site)):
            self.found.may_differ = True
        elif chain[0] != "self":
            bound = definitions.bindings(query, site, chain[0])
            for source in bound:
                self.add(module, [source])
                self._add_tests(module, source.value if isinstance(source, ast.Starred) else source)
            self._add_changes(site, chain[0])
            if not bound and isinstance(imported := query.codebase.lookup(module, chain), list):
                self.add_sites(imported)

    def _value_of(self, site: Site) -> Value:
        """What a variable of a running function held last."""
        frame, name = self.frames.get(site.module.scope_of(site.node)), ".".join(chain_of(site.node))
        while frame and name not in frame.fields:
            frame = frame.outer
        return frame.fields[name] if frame else NONE

    def _add_changes(self, site: Site, name: str) -> None:
        """The statements that may change it in place: calls for their effect, and stores into it."""
        module, chain = site.module, chain_of(site.node)
        for node in module.find(name, module.scope_of(site.node)):
            use = module.parent(node) if chain_of(node) == chain else None
            call = module.parent(use) if isinstance(use, ast.Attribute | ast.keyword) else use
            is_for_effect = isinstance(call, ast.Call) and isinstance(module.parent(call), ast.Expr)
            is_store = isinstance(use, ast.Attribute | ast.Subscript) and isinstance(use.ctx, ast.Store)
            if is_store or (is_for_effect and not guesses.only_reports(last_name(call))):
                self._add_statement(module, node)

    def _add_statement(self, module: Module, node: ast.AST) -> None:
        self.add(module, filter(None, [value_of(module.statement_of(node))]))
        self._add_tests(module, node)

    def _add_tests(self, module: Module, node: ast.AST) -> None:
        """Only a test of the rank sets ranks apart. One of the launch is the same for all."""
        for test, _ in exemptions.tests_above(module, node):
            self.found.may_differ |= any(map(guesses.is_about_ranks, module.references(test).names))

    def _visit_parameter(self, site: Site) -> None:
        function = site.module.scope_of(site.node)
        frame = self.frames.get(function)
        if not isinstance(function, DEFS):
            return
        if frame is None or frame.is_guessed or frame.caller is None or frame.arguments is None:
            self.found.may_differ = True
            return
        names = [one.arg for one in (*function.args.posonlyargs, *function.args.args)]
        name, call = identifier_of(site.node) or "", frame.arguments
        given = call.get(names.index(name) if name in names else None, name)
        if expression := given and call.expression_of(given):
            self.add(frame.caller.module, [expression])
        elif given or call.is_open:
            self.found.may_differ = True
