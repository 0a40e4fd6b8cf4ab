"""Rules as text: the list, one rule explained, and the rule reference."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from onnx_rewrite.ir.schemas import PINNED_OPSET, schema_of, standard_ops
from onnx_rewrite.patterns import built_in_rules
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.text import counted, listed, printable
from onnx_rewrite.targets import load_target
from onnx_rewrite.terms.rule import Decomposition, Function, Rewrite, Rule

#: A rule for more ops than this is listed once in the reference, and not under each.
_FEW_OPS = 8


def mentioning(text: str, rules: Iterable[Rule]) -> list[Rule]:
    """The rules that have the text in their name, or as one of their ops."""
    found = [rule for rule in rules if text in rule.name or text in _op_types(rule)]
    if not found:
        raise UsageError(f"no rule has {printable(text)} in its name or as its op")
    return found


def _op_types(rule: Rule) -> list[str]:
    return [name for op in rule.ops for name in (op, op.rpartition("::")[2])] if isinstance(rule, Decomposition) else []


def subject_of(rule: Rule, most: int = 3) -> str:
    """Its ops, or those of its pattern."""
    if isinstance(rule, Rewrite):
        return f"pattern of {listed(list(dict.fromkeys(rule.pattern.ops)), most)}"
    assert isinstance(rule, Decomposition)
    return listed(rule.ops, most)


def _refusal(rule: Rule) -> str | None:
    return rule.refusal if isinstance(rule, Decomposition) else None


def _caveats(rule: Rule) -> list[str]:
    caveats = [f"only where {rule.domain.text}"] if rule.domain else []
    if rule.error:
        caveats.append(f"error up to {rule.error:g} · max(1, |value|)")
    return caveats


def listing(rules: Iterable[Rule]) -> str:
    rows = [
        (rule.name, subject_of(rule), rule.formula + "".join(f" [{caveat}]" for caveat in _caveats(rule)))
        for rule in rules
    ]
    width = max((len(name) for name, _, _ in rows), default=0)
    return "\n".join(f"{name:{width}}  {subject:24}  {formula}".rstrip() for name, subject, formula in rows)


def explanation(rule: Rule) -> str:
    """All that can be said without testing the rule."""
    if reason := _refusal(rule):
        return f"{rule.name}\nrefuses:  {subject_of(rule, 99)}\nbecause:  {reason}"
    rows = [
        ("replaces", subject_of(rule, 99)),
        ("formula", rule.formula),
        *(("declines", condition) for condition in _conditions(rule)),
        ("domain", rule.domain.text if rule.domain else "all inputs"),
        ("error", f"up to {rule.error:g} · max(1, |value|)" if rule.error else "rounding only"),
        ("source", rule.location),
    ]
    lines = [f"{label + ':':10}{text}" for label, text in rows if text]
    return "\n".join([rule.name, *lines, "", textwrap.indent(_source(rule.function), "    ")])


def _source(function: Function) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function))
    except (OSError, SyntaxError, UnicodeError):
        return ""


def _conditions(rule: Rule) -> list[str]:
    """Where the rule declines, by its signature and by its calls of `require`."""
    found, parameters = [], rule.signature.parameters
    if isinstance(rule, Decomposition) and not any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
        known = {name for op in rule.ops if (schema := schema_of(op)) for name in schema.kinds}
        found = [f"unless {name} has its default" for name in sorted(known - parameters.keys())]
    return list(dict.fromkeys([*found, *_requirements(rule.function, helpers=True)]))


def _requirements(function: Function, helpers: bool) -> Iterator[str]:
    try:
        tree = ast.parse(_source(function))
    except SyntaxError:  # a lambda in the middle of a statement
        return
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id="require"), args=[_, ast.Constant(value=reason)]):
                yield f"if {reason!s}"
            case ast.Call(func=ast.Name(id="require"), args=[condition, _]):
                yield f"unless {ast.unparse(condition)}"
            case ast.Call(func=ast.Name(id=name)) if helpers:
                if inspect.isfunction(helper := inspect.unwrap(function).__globals__.get(name)):
                    yield from _requirements(helper, helpers=False)


def reference() -> str:
    """The page docs/rules.md."""
    rules = built_in_rules()
    by_op: dict[str, list[Decomposition]] = {}
    for rule in rules:
        if isinstance(rule, Decomposition):
            for op in rule.ops:
                by_op.setdefault(op, []).append(rule)
    broad = [rule for rule in rules if isinstance(rule, Decomposition) and len(rule.ops) > _FEW_OPS and rule.same_op]
    routes = {op: [r for r in found if not r.refusal and r not in broad] for op, found in sorted(by_op.items())}
    standard = [row for op in routes if op in standard_ops() for row in _rows(op, routes[op])]
    foreign = [row for op in routes if op not in standard_ops() for row in _rows(op, routes[op])]
    patterns = [row for rule in rules if isinstance(rule, Rewrite) for row in _rows(rule.pattern.root_ops[0], [rule])]
    core = load_target("core")
    stuck = [op for op in sorted(standard_ops()) if not _is_deprecated(op) and not core.lists(op, PINNED_OPSET)]
    gaps = [
        (op, "; ".join(rule.refusal for rule in by_op.get(op, []) if rule.refusal) or "no rule yet")
        for op in stuck
        if all(rule.same_op for rule in routes.get(op, []))
    ]
    columns = ("Rule", "Formula", "Domain and error")
    return "\n".join([
        "# Rule reference\n",
        "<!-- Generated: onnx-rewrite rules list --markdown > docs/rules.md -->\n",
        f"The library has {counted(sum(not _refusal(rule) for rule in rules), 'rule')}. A rule with nothing under "
        "“Domain and error” is exact up to rounding wherever it applies.\n"
        "`onnx-rewrite rules explain NAME` prints a rule's conditions and source, and checks it.\n",
        _table("Standard ops", ("Op", *columns), standard),
        _table("Other dtypes and ranks", ("Ops", *columns), [row for r in broad for row in _rows(subject_of(r), [r])]),
        _table("Standard ops with no route to `core`", ("Op", "Why"), gaps),
        _table("Ops of other domains", ("Op", *columns), foreign),
        _table("Patterns", ("Last op", *columns), patterns),
    ]).rstrip()  # fmt: skip


def _is_deprecated(op: str) -> bool:
    schema = schema_of(op)
    return schema is not None and schema.deprecated


def _rows(op: str, rules: Sequence[Rule]) -> list[Sequence[str]]:
    return [
        ("" if index else op, f"`{rule.name}`", rule.formula, "; ".join(_caveats(rule)))
        for index, rule in enumerate(rules)
    ]


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    escapes = str.maketrans({"|": "\\|", "*": "\\*", "<": "\\<"})
    lines = [
        f"| {' | '.join(cell.translate(escapes) for cell in row)} |" for row in [header, ["---"] * len(header), *rows]
    ]
    return "\n".join([f"## {title}\n", *lines, ""])
