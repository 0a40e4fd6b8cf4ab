"""The two kinds of rule, and how a rule's function is given a node."""

from __future__ import annotations

import fnmatch
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_rewrite.ir import attributes
from onnx_rewrite.ir.schemas import Schema, schema_of, standard_ops
from onnx_rewrite.support.errors import Error, RuleError
from onnx_rewrite.support.text import counted, printable, suggestion
from onnx_rewrite.terms.application import Application, applying
from onnx_rewrite.terms.literals import as_term
from onnx_rewrite.terms.pattern import Pattern
from onnx_rewrite.terms.signals import InvalidRule, NotApplicable
from onnx_rewrite.terms.term import Call, Term, inside, is_visible

Function = Callable[..., Any]
Results = Sequence[Term | None]
_Parameter = inspect.Parameter
#: The keyword through which a rule learns which of the node's outputs are read.
OUTPUTS = "outputs"
#: The keyword through which a rule for several ops learns which one it has.
OP_TYPE = "op_type"
#: The keyword through which a rule gets the node's own outputs, to read their types and facts.
RESULTS = "results"
RESERVED = frozenset([OUTPUTS, OP_TYPE, RESULTS])


@dataclass(frozen=True)
class Domain:
    """Where a rule is right. `holds` takes a node's inputs as arrays, and tells the checks which examples count."""

    text: str
    holds: Function | None = None


@dataclass(eq=False, repr=False)
class Rule:
    """A named formula. Calling it builds its terms, so one rule can use another."""

    function: Function
    domain: Domain | None = None
    #: For an approximation: |error| <= error * max(1, |value|).
    error: float = 0.0
    #: For a non-standard op: the same function in NumPy, to test the rule against.
    reference: Function | None = None
    #: Set by the library on its own rules. They rank below a user's, and a fault in one does not end the run.
    is_built_in: bool = field(default=False, init=False)
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.function.__name__
        self.__doc__ = self.function.__doc__
        self.signature = inspect.signature(self.function)
        if not self.error >= 0:
            raise RuleError(f"{self.location}: the error bound of {self.name} must be a positive number")

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        return self.function(*inputs, **attributes)

    def __repr__(self) -> str:
        return f"<rule {self.name}>"

    @property
    def formula(self) -> str:
        """The first paragraph of its docstring."""
        return " ".join(inspect.cleandoc(self.function.__doc__ or "").partition("\n\n")[0].split())

    @property
    def location(self) -> str:
        code = inspect.unwrap(self.function).__code__
        return f"{code.co_filename}:{code.co_firstlineno}"

    def _parameters(self, *kinds: Any) -> list[inspect.Parameter]:
        return [parameter for parameter in self.signature.parameters.values() if parameter.kind in kinds]

    def _checked(self, returned: Any, originals: Sequence[Term], wanted: Sequence[bool]) -> Results:
        """What the function returned as one term or None for each output."""
        if returned is None:
            raise InvalidRule("it returns nothing; return the formula, or decline with `require`")
        several = isinstance(returned, tuple) or (isinstance(returned, list) and len(originals) > 1)
        several = several or (isinstance(returned, list) and len(returned) == 1 and isinstance(returned[0], Term))
        items = [*returned, *[None] * len(originals)] if several else [returned, *[None] * len(originals)]
        results: list[Term | None] = []
        for index, (item, original, is_wanted) in enumerate(zip(items, originals, wanted)):
            if is_wanted and item is None:
                raise NotApplicable(f"it does not give output {index}, which is read")
            result = as_term(item, original.type.dtype) if is_wanted else None
            if result is not None and result.type.contradicts(original.type):
                raise InvalidRule(f"its result is {result.type}, but the output that it replaces is {original.type}")
            if result is not None and not is_visible(result):
                raise InvalidRule("its result was made inside a branch or loop body; return it from the body")
            results.append(result)
        return results


@contextmanager
def _as_rule_error(rule: Rule) -> Iterator[None]:
    """Turn whatever goes wrong in a rule's own code into an error at its file and line."""
    try:
        with np.errstate(all="ignore"):  # infinity and NaN in constants are values like any other
            yield
    except (NotApplicable, Error):
        raise
    except Exception as error:
        file = rule.location.rpartition(":")[0]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        where = f"{file}:{lines[-1]}" if lines else rule.location
        what = error if isinstance(error, InvalidRule) else f"{type(error).__name__}: {error}"
        raise RuleError(f"{where}: in the rule {rule.name}: {printable(what)}", reason=printable(what)) from error


@dataclass(eq=False, repr=False, kw_only=True)
class Decomposition(Rule):
    """Replaces one node of any of `ops` by a formula."""

    ops: tuple[str, ...]
    #: Set for a rule that only explains why its ops cannot be built.
    refusal: str | None = None
    #: Whether its result is the same op in another form, and so of no use where the op itself is refused.
    same_op: bool = False
    #: Whether a node of its op stays, and the formula is written into the model as that op's function.
    local_function: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._inputs = self._parameters(_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
        self._keywords = {parameter.name: parameter for parameter in self._parameters(_Parameter.KEYWORD_ONLY)}
        self._takes_all_inputs = bool(self._parameters(_Parameter.VAR_POSITIONAL))
        self._takes_all_attributes = bool(self._parameters(_Parameter.VAR_KEYWORD))
        with _as_rule_error(self):
            for name in self.ops:
                if self.local_function and name.partition("::")[0] in ("", "*", name):
                    raise InvalidRule('a local function needs a domain of its own, as in "acme::Swish"')
                if (schema := schema_of(name)) is not None:
                    self._check_signature(schema)
                elif "::" not in name:
                    raise InvalidRule(
                        f"ONNX has no op {name}{suggestion(name, standard_ops()) or '.'} "
                        f'A non-standard op is "domain::{name}", or "*::{name}" for any domain'
                    )

    def _check_signature(self, schema: Schema) -> None:
        if schema.deprecated:
            raise InvalidRule(
                f"{schema.op} is deprecated, and is read as the op that replaced it; write the rule for that"
            )
        for name in self._keywords.keys() - schema.kinds.keys() - RESERVED:
            if schema.position(name) is not None:
                raise InvalidRule(f"{name} is an input of {schema.op}, not an attribute: take it before the `*`")
            raise InvalidRule(f"{schema.op} has no attribute {name}{suggestion(name, schema.kinds)}")
        if misplaced := [parameter.name for parameter in self._inputs if parameter.name in schema.kinds]:
            raise InvalidRule(f"{misplaced[0]} is an attribute of {schema.op}: take it after a `*`")
        if len(self._inputs) > len(schema.inputs) and not any(formal.variadic for formal in schema.inputs):
            raise InvalidRule(f"{schema.op} has {len(schema.inputs)} inputs, but the rule takes {len(self._inputs)}")

    def apply(self, call: Call, application: Application | None = None) -> Results:
        """The formula for this call. Raises NotApplicable, or RuleError for a mistake in the rule."""
        wanted = call.wanted or (True,) * len(call.outputs)
        inputs, keywords = self.arguments(call.op, call.inputs, call.attributes)
        reserved = {OUTPUTS: wanted, OP_TYPE: call.op, RESULTS: call.outputs}
        keywords |= {name: value for name, value in reserved.items() if name in self._keywords}
        with _as_rule_error(self), applying(application), inside(call.home):
            return self._checked(self.function(*inputs, **keywords), call.outputs, wanted)

    def arguments(self, op: str, inputs: Sequence[Any], given: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """A node's inputs and attributes as the function takes them."""
        schema = schema_of(op)

        def input_name(index: int) -> str:
            named = schema and index < len(schema.inputs) and not schema.inputs[index].variadic
            return schema.inputs[index].name if schema and named else f"number {index + 1}"

        if len(inputs) > len(self._inputs) and not self._takes_all_inputs:
            raise NotApplicable(f"it does not take the input {input_name(len(inputs) - 1)}")
        positional = [*inputs, *[None] * (len(self._inputs) - len(inputs))]
        for index, parameter in enumerate(self._inputs):
            if positional[index] is None:
                if parameter.default is _Parameter.empty:
                    raise NotApplicable(f"it needs the input {input_name(index)}")
                positional[index] = parameter.default
        keywords = {}
        for name, value in given.items():
            if name in self._keywords or self._takes_all_attributes:
                keywords[name] = list(value) if isinstance(value, list) else value
            elif schema is None or attributes.key(value) != attributes.key(schema.defaults.get(name)):
                raise NotApplicable(f"it does not take {printable(name)}={printable(value)[:40]}")
        for name, parameter in self._keywords.items():
            if name not in keywords and name not in RESERVED and parameter.default is _Parameter.empty:
                if schema is None:
                    raise NotApplicable(f"it needs the attribute {name}")
                keywords[name] = None
        return positional, keywords


@dataclass(eq=False, repr=False, kw_only=True)
class Rewrite(Rule):
    """Replaces the roots of whatever matches the left side by formulas."""

    left: Function
    #: Patterns to draw test models from, for a rule that looks past its own pattern.
    examples: Sequence[Function] = ()
    #: If there are any, a match must cover a node with one of these names. `*` and `?` are wildcards.
    at: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._named = self._parameters(_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY)
        self._repeated = [parameter.name for parameter in self._parameters(_Parameter.VAR_POSITIONAL)]
        self._takes_all = bool(self._parameters(_Parameter.VAR_KEYWORD))
        with _as_rule_error(self):
            self.pattern = Pattern(self.left)
            self._variables = self.pattern.arguments({}).keys()
            for name in (*self._repeated, *(() if self.pattern.takes_rest else (p.name for p in self._named))):
                if name not in self._variables:
                    raise InvalidRule(f"the pattern has no variable {name}")

    def is_for(self, node_name: str) -> bool:
        return any(node_name == wanted or fnmatch.fnmatchcase(node_name, wanted) for wanted in self.at)

    def apply(
        self, roots: Sequence[Term], bound: Mapping[str, Any], application: Application | None = None
    ) -> list[Term]:
        """A formula for each root of a match. Raises NotApplicable, or RuleError for a mistake in the rule."""
        keywords = {name: value for name, value in bound.items() if self._takes_all}
        for parameter in self._named:
            if (value := bound.get(parameter.name)) is not None or parameter.default is _Parameter.empty:
                keywords[parameter.name] = value
            else:
                keywords.pop(parameter.name, None)
        if not self._takes_all and (ignored := bound.keys() - self._variables - keywords.keys()):
            raise RuleError(
                f"{self.location}: the rule {self.name} must take {min(ignored)}, or `**rest` as its pattern"
            )
        positional = []
        for name in self._repeated:
            leading = self._parameters(_Parameter.POSITIONAL_OR_KEYWORD)
            positional = [*(keywords.pop(p.name, p.default) for p in leading), *bound[name]]
            keywords.pop(name, None)
        with _as_rule_error(self), applying(application):
            returned = self.function(*positional, **keywords)
            count = len(returned) if isinstance(returned, tuple | list) else 1
            if len(roots) > 1 and returned is not None and count != len(roots):
                raise InvalidRule(f"its pattern has {len(roots)} roots, but it returns {counted(count, 'value')}")
            return [term for term in self._checked(returned, roots, [True] * len(roots)) if term is not None]


def _domain(domain: Domain | str | None) -> Domain | None:
    return Domain(domain) if isinstance(domain, str) else domain


def decomposes(
    *ops: str,
    domain: Domain | str | None = None,
    error: float = 0.0,
    reference: Function | None = None,
    same_op: bool = False,
    local_function: bool = False,
) -> Callable[[Function], Decomposition]:
    """Make a rule of a function from an op's inputs and attributes to a formula for its outputs.

    `domain` says where the formula holds, and `error` bounds an approximation; reports repeat both. `same_op` marks
    a rule that gives the same op in another form, dtype or rank, and so is not tried where the op itself is refused.
    `local_function` keeps a non-standard op where the target may have it, and defines it in the model by the formula.
    """
    if not ops or not all(isinstance(name, str) for name in ops):
        caller = traceback.extract_stack(limit=2)[0]
        raise RuleError(f'{caller.filename}:{caller.lineno}: name the op, as in @decomposes("ReduceL2")')
    return lambda function: Decomposition(
        function, _domain(domain), error, reference, ops=ops, same_op=same_op, local_function=local_function
    )


def refuses(ops: str | Sequence[str], reason: str) -> Decomposition:
    """A rule that never applies, so that a refusal says why these ops have no route."""

    def no_route(*inputs: Any, **attributes: Any) -> None:
        raise NotApplicable(reason)

    names = (ops,) if isinstance(ops, str) else tuple(ops)
    no_route.__name__ = f"no_route_for_{names[0].rpartition('::')[2]}"
    no_route.__doc__, no_route.__module__ = reason, sys._getframe(1).f_globals.get("__name__", "")
    return Decomposition(no_route, ops=names, refusal=reason)


def rewrites(
    pattern: Function,
    *,
    domain: Domain | str | None = None,
    error: float = 0.0,
    examples: Sequence[Function] = (),
    at: str | Sequence[str] = (),
) -> Callable[[Function], Rewrite]:
    """Make a rule of a function from a pattern's variables to the formula that replaces the pattern.

    A pattern with several roots returns a tuple, and so does its rule. `error` declares a swap that is not exact, and
    `at` keeps the rule to the nodes of those names.
    """
    names = (at,) if isinstance(at, str) else tuple(at)
    return lambda function: Rewrite(function, _domain(domain), error, left=pattern, examples=examples, at=names)
