"""Where DataParallel really runs a model on several replicas."""

from __future__ import annotations

import ast

from ddpfix.flow.domain.objects import Wrapped
from ddpfix.flow.domain.worlds import DP, NEVER, Cond
from ddpfix.flow.index.modules import Site
from ddpfix.query import definitions
from ddpfix.query.results import Query


def replicated_in(query: Query, wrapper: Wrapped) -> Cond:
    """With one device, it only calls its model."""
    module, call = wrapper.site
    if wrapper.prepared_by or not isinstance(call, ast.Call):
        return DP
    given: list[ast.AST] = [*call.args[1:2], *(word.value for word in call.keywords if word.arg == "device_ids")]
    if given and isinstance(given[0], ast.Name):
        given = definitions.bindings(query, Site(module, call), given[0].id)
    is_one = (isinstance(one, ast.List | ast.Tuple) and len(one.elts) == 1 for one in given)
    return NEVER if given and all(is_one) else DP
