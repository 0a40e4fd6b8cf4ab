"""The domain of a user's rule, as a test on the values that reach its site."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from onnx_rewrite.backends import Feeds
from onnx_rewrite.planning.sweep import Edit
from onnx_rewrite.terms.rule import OP_TYPE, Rewrite, Rule
from onnx_rewrite.terms.term import Term


def domain_of(edit: Edit, inputs: Collection[str]) -> tuple[str, Callable[[Feeds], bool] | None]:
    """The domains of the user's rules in the edit, in words, and a test on the values of `inputs`.

    Only the outermost rule reads those values, so there is a test only where it alone has a domain.
    """
    domains = {rule: rule.domain for rule in edit.rules if rule.domain and not rule.is_built_in}
    text = " and ".join(domain.text for domain in domains.values())
    if not domains or list(domains) != [rule := next(iter(edit.rules))] or domains[rule].holds is None:
        return text, None
    from onnx_rewrite.rulecheck.calling import defaults_of, holds

    if (arguments := _arguments(rule, edit)) is None:
        return text, None
    positional, keywords = arguments
    repeats = (item for items in keywords.values() if isinstance(items, tuple) for item in items)
    terms = [item for item in (*positional, *keywords.values(), *repeats) if isinstance(item, Term)]
    if not all(term.constant or term.name in inputs for term in terms):
        return text, None

    def test(feeds: Feeds) -> bool:
        def value(item: Any) -> Any:
            if isinstance(item, tuple):
                return tuple(map(value, item))
            return item if not isinstance(item, Term) else item.value if item.constant else feeds[item.name or ""]

        given = defaults_of(rule) | {name: value(item) for name, item in keywords.items()}
        return bool(holds(rule, list(map(value, positional)), given).all())

    return text, test


def _arguments(rule: Rule, edit: Edit) -> tuple[list[Any], dict[str, Any]] | None:
    """The terms and attributes that the edit's outermost rule was given, if they can be found again."""
    if isinstance(rule, Rewrite):
        return None if edit.bound is None else ([], dict(edit.bound))
    node, scope = edit.before[-1], edit.place.scope
    root = scope.read(node, scope.inputs_of(node))[0]
    if root.call is None or root.call.op != node.op:
        return None
    op_type = {OP_TYPE: node.op} if OP_TYPE in rule.signature.parameters else {}
    return list(root.call.inputs), {**root.call.attributes, **op_type}
