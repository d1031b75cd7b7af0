"""Running statements."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

from ddpfix.flow import (
    assignments,
    calls,
    containers,
    contexts,
    expressions,
    gradients,
    loaders,
    loops,
    naming,
    operators,
    scopes,
)
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.classes import Class
from ddpfix.flow.conditions import ALWAYS, DDP, MAIN_RANK, NEVER, OTHER_RANK, Cond, OutOfBudget, Sort
from ddpfix.flow.facts import Effect
from ddpfix.flow.frames import Attempt
from ddpfix.flow.modules import SHORT_TRY, Def, catches, last_name
from ddpfix.flow.state import Run
from ddpfix.flow.values import FALSE, Alt, Const, Function, Kind, Object, Value, data, layers


def run_block(run: Run, block: list[ast.stmt]) -> None:
    frame = run.frame
    for statement in block:
        if run.path == NEVER:
            return
        run.steps += 1
        if run.steps > run.step_limit:
            raise OutOfBudget("it runs too many statements")
        if not frame.nesting:
            frame.running = run.path
        if runner := _RUNNERS.get(type(statement)):
            runner(run, statement)


def run_branch(run: Run, path: Cond, block: list[ast.stmt]) -> Cond:
    """Run a block on a path, and tell where it runs to its end."""
    run.path = path
    run.frame.nesting += 1
    run_block(run, block)
    run.frame.nesting -= 1
    return run.path


def _if(run: Run, node: ast.If) -> None:
    logic, entry, exits = run.logic, run.path, run.frame.exits
    holds = expressions.test(run, node.test)
    if holds <= ALWAYS and "is_initialized" in run.frame.module.lines[node.lineno - 1] and not logic.meet(entry, holds):
        # We take a distributed launch to have its group from the outset, so this would look like dead code.
        holds = ALWAYS if _starts_a_group(run, node.body) else holds
    yes, no = logic.both(entry, holds), logic.without(entry, holds)
    if entry in (yes, no) and not isinstance(node.body[-1], ast.Raise):
        run.episode.declined_to_start |= _starts_a_group(run, node.orelse if yes == entry else node.body)
        return run_block(run, node.body if yes == entry else node.orelse)
    if logic.worlds[entry] & DDP == DDP and {MAIN_RANK, OTHER_RANK} & {logic.worlds[yes] & DDP, logic.worlds[no] & DDP}:
        run.parting = run.site(node.test)
        if logic.worlds[yes] == MAIN_RANK and logic.worlds[entry] == ALWAYS:
            run.frame.first_rank_tests.append(node)
    if end := run_branch(run, yes, node.body):
        _assume_filled(run, node)
    ends = end, run_branch(run, no, node.orelse)
    run.path = entry if exits == run.frame.exits else logic.either(*ends)
    return None


def _assume_filled(run: Run, node: ast.If) -> None:
    """After `if self.log is None: self.open_log()`, the field is set, also if we did not follow the call."""
    test = node.test
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Is) and isinstance(test.left, ast.Attribute)):
        return
    calls_something = any(isinstance(line, ast.Expr) and isinstance(line.value, ast.Call) for line in node.body)
    if calls_something and run.can(expressions.test(run, test)) and isinstance(test.left.value, ast.Name):
        assignments.assign(run, test.left, data(test.left.attr))


def _starts_a_group(run: Run, block: list[ast.stmt]) -> bool:
    return any(naming.STARTS_A_GROUP.search(run.frame.module.lines_of(statement)) for statement in block)


def _match(run: Run, node: ast.Match) -> None:
    logic, entry, exits = run.logic, run.path, run.frame.exits
    subject, left, ends = expressions.evaluate(run, node.subject), run.path, NEVER
    for case in node.cases:
        run.path = left
        holds = _matches(run, subject, case.pattern)
        if case.guard:
            holds = logic.both(holds, expressions.test(run, case.guard))
        ends = logic.either(ends, run_branch(run, logic.both(left, holds), case.body))
        left = logic.without(left, holds)
    run.path = entry if exits == run.frame.exits else logic.either(ends, left)


def _matches(run: Run, subject: Value, pattern: ast.pattern) -> Cond:
    if isinstance(pattern, ast.MatchValue):
        return operators.equal(run, subject, expressions.evaluate(run, pattern.value))
    if isinstance(pattern, ast.MatchSingleton):
        return operators.equal(run, subject, Const(pattern.value))
    if isinstance(pattern, ast.MatchOr):
        holds = NEVER
        for option in pattern.patterns:
            holds = run.logic.either(holds, _matches(run, subject, option))
        return holds
    for part in ast.walk(pattern):
        if name := vars(part).get("name"):
            scopes.bind(run, name, data(marks=subject.marks), pattern)
    return ALWAYS if isinstance(pattern, ast.MatchAs) and pattern.pattern is None else run.guess()


def _return(run: Run, node: ast.Return) -> None:
    value = expressions.evaluate(run, node.value) if node.value else run.none(node)
    run.frame.returns.append(Alt(run.path, value))
    run.frame.exits += 1
    run.path = NEVER


def _raise(run: Run, node: ast.Raise) -> None:
    if node.exc:
        expressions.evaluate(run, node.exc)
    # A raise that nothing avoids is an abstract method's, or comes of something that we lost track of.
    if run.path != run.frame.born:
        run.rule_out(ALWAYS)
    run.path = NEVER


def _assert(run: Run, node: ast.Assert) -> None:
    for claim in _claims(node.test):
        holds = expressions.test(run, claim)
        if run.can(holds) or run.path != run.frame.born:
            run.rule_out(run.logic.negate(holds))


def _claims(test: ast.expr) -> list[ast.expr]:
    """What an `assert` says. `a + b + c == 0` says of each of these options that it is off."""
    if not (isinstance(test, ast.Compare) and isinstance(test.left, ast.BinOp) and ast.unparse(test).endswith(" == 0")):
        return [test]
    terms: list[ast.expr] = [test.left]
    while isinstance(first := terms[0], ast.BinOp) and isinstance(first.op, ast.Add):
        terms[:1] = first.left, first.right
    return [ast.UnaryOp(ast.Not(), term) for term in terms] if len(terms) > 1 else [test]


def run_try(run: Run, node: ast.Try) -> None:
    logic, frame, entry = run.logic, run.frame, run.path
    exits, returns, ruled_out, outer = frame.exits, len(frame.returns), run.ruled_out, run.attempts
    attempt = Attempt(frame, node)
    run.attempts = (*outer, attempt)
    for statement in node.body:
        run_branch(run, logic.without(run.path, attempt.failed), [statement])
    run.attempts = outer
    if node.handlers and len(node.body) <= SHORT_TRY:
        run.ruled_out = ruled_out
    body_end, raised, handled = run.path, NEVER, []
    for handler in node.handlers:
        is_foreseen = attempt.error and catches(handler, attempt.error)
        when = attempt.failed if is_foreseen else logic.both(entry, logic.atom(Sort.DATA, "exception"))
        handled.append((handler, logic.without(when, raised)))
        raised = logic.either(raised, when)
    frame.returns[returns:] = [Alt(logic.without(alt.when, raised), alt.value) for alt in frame.returns[returns:]]
    end = run_branch(run, logic.without(body_end, raised), node.orelse)
    for handler, when in handled:
        if handler.name:
            frame.fields[handler.name] = data()
        end = logic.either(end, run_branch(run, when, handler.body))
    run.path = entry
    run_block(run, node.finalbody)
    run.path = entry if exits == frame.exits else logic.both(end, run.path)


def _expression(run: Run, node: ast.Expr) -> None:
    if isinstance(node.value, ast.Constant):
        return
    run.discarded = node.value
    value = expressions.evaluate(run, node.value)
    if isinstance(value, Object) and value.kind is Kind.GRAD_MODE:  # a bare `torch.set_grad_enabled(...)`
        run.grad = value.fields["enabled"] is not FALSE or (run.grad and run.path != run.frame.born)


def _assign(run: Run, node: ast.Assign) -> None:
    value = expressions.evaluate(run, node.value)
    if isinstance(node.targets[0], ast.Tuple) and any(layers(value)):
        value = containers.open_sequence(run, expressions.iterate(run, node.value, value).typical)
    for target in node.targets:
        assignments.assign(run, target, value)


def _annotated(run: Run, node: ast.AnnAssign) -> None:
    if node.value:
        assignments.assign(run, node.target, expressions.evaluate(run, node.value))


def _delete(run: Run, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Attribute | ast.Subscript):
            holder = expressions.evaluate(run, target.value)
            gradients.sink(run, target, Effect.CHANGE, holder.marks)
            if isinstance(holder, Object) and isinstance(target, ast.Subscript):
                containers.release(run, holder)
        elif isinstance(target, ast.Name) and loaders.is_kind(run.frame.fields.get(target.id, FALSE), Kind.SERVICE):
            run.replace(run.frame, target.id, data())  # so that no fix speaks of it


def _function(run: Run, node: Def) -> None:
    function = Function(node, run.frame)
    for default in (*node.args.defaults, *node.args.kw_defaults) if run.frame.import_episode is None else ():
        if isinstance(default, ast.Call | ast.Attribute | ast.Subscript | ast.BinOp):
            function.defaults[default] = expressions.evaluate(run, default)
    scopes.define(run, node.name, function, node)
    if node.decorator_list and run.frame.function:  # a decorator may register it, as ignite's `trainer.on` does
        run.frame.callbacks.append((function, run.path))


def _class(run: Run, node: ast.ClassDef) -> None:
    cls = Class(node, run.frame, partial(scopes.evaluate_in, run))
    if any(last_name(base) == node.name and isinstance(base, ast.Name) for base in node.bases):
        cls.resolve_bases()  # while the name still means the base
    for line in node.body if run.frame.import_episode is None else ():
        if isinstance(line, ast.Assign) and run.relevance.is_marked(run.frame.module, line):
            expressions.evaluate(run, line.value)  # other members can wait until they are needed
    scopes.define(run, node.name, cls, node)
    for decorator in node.decorator_list:
        # A registry of models is left unknown: we would see only those in the files that happen to be parsed.
        if "regist" in last_name(decorator).lower() and not _may_be_a_model(node):
            calls.call(run, expressions.evaluate(run, decorator), Arguments(decorator, [cls]))


def _may_be_a_model(node: ast.ClassDef) -> bool:
    return bool(node.bases) and not all(last_name(base).endswith(("Hook", "Callback", "object")) for base in node.bases)


def _declare(run: Run, node: ast.Global | ast.Nonlocal) -> None:
    for name in node.names:
        scope = run.frame.top if isinstance(node, ast.Global) else run.frame.outer or run.frame
        while name not in scope.fields and scope.outer:
            scope = scope.outer
        run.frame.declared[name] = scope
        if run.loops and isinstance(scope.fields.get(name), Const):
            run.replace(scope, name, data(name))


_RUNNERS: dict[type[ast.stmt], Callable[[Run, Any], None]] = {
    ast.AnnAssign: _annotated,
    ast.Assert: _assert,
    ast.Assign: _assign,
    ast.AsyncFor: lambda run, node: loops.run_for(run, node),
    ast.AsyncFunctionDef: _function,
    ast.AsyncWith: lambda run, node: contexts.run_with(run, node),
    ast.AugAssign: lambda run, node: assignments.update(run, node),
    ast.Break: lambda run, node: loops.leave(run, node),
    ast.ClassDef: _class,
    ast.Continue: lambda run, node: loops.leave(run, node),
    ast.Delete: _delete,
    ast.Expr: _expression,
    ast.For: lambda run, node: loops.run_for(run, node),
    ast.FunctionDef: _function,
    ast.Global: _declare,
    ast.If: _if,
    ast.Import: lambda run, node: scopes.run_import(run, node),
    ast.ImportFrom: lambda run, node: scopes.run_import_from(run, node),
    ast.Match: _match,
    ast.Nonlocal: _declare,
    ast.Raise: _raise,
    ast.Return: _return,
    ast.Try: run_try,
    getattr(ast, "TryStar", ast.Try): run_try,
    ast.While: lambda run, node: loops.run_while(run, node),
    ast.With: lambda run, node: contexts.run_with(run, node),
}
