"""The facts of a model's own values: what its ops give, what it needs to run, what the user says, and the defaults.

They are worked out on the model as it came. A rewrite keeps the values of the names that it leaves, so the facts of a
name hold in every later state of the graph.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from onnx_rewrite.ir.facts import HUGE, Facts, joined, limits_of
from onnx_rewrite.ir.traits import IDENTITY
from onnx_rewrite.ir.types import is_float
from onnx_rewrite.support.shell import command_line
from onnx_rewrite.terms import guards
from onnx_rewrite.terms.demands import demands
from onnx_rewrite.terms.ranges import as_size, facts_of, in_a_route, rounded
from onnx_rewrite.terms.reader import TypedModel
from onnx_rewrite.terms.scope import Reader
from onnx_rewrite.terms.term import Call, Term, calls_behind

#: The lowest and the highest value of some inputs, by name.
Ranges = Mapping[str, Sequence[float]]
Observer = Callable[[], Mapping[str, Facts]]
#: A tensor is taken to stay within this many times the largest magnitude that it had on the user's inputs.
MARGIN = 4
FINITE_INPUTS = "float inputs are finite"
OBSERVED = f"values stay within {MARGIN} times those seen on --inputs"


def range_flag(name: str, low: float, high: float) -> str:
    return command_line("--input-range", f"{name}:{low:.10g},{high:.10g}")


def stated_facts(ranges: Ranges) -> dict[str, Facts]:
    """A stated range also says that the input is finite."""
    return {
        name: Facts(
            max(low, -HUGE),
            min(high, HUGE),
            nan=False,
            basis=frozenset([f"the inputs keep to {range_flag(name, low, high)}"]),
        )
        for name, (low, high) in ranges.items()
    }


class Premises:
    """`reader` gives a reader of the model as it came, `stated` the facts of some inputs, and `observe` those of the
    main graph's values on the user's inputs. Nothing is read or run until the first question.
    """

    def __init__(self, reader: Callable[[], Reader], stated: Mapping[str, Facts], observe: Observer = dict) -> None:
        self._reader, self._stated, self._observe = reader, stated, functools.cache(observe)
        self._analysis: _Analysis | None = None

    @property
    def were_asked(self) -> bool:
        return self._analysis is not None

    def read_model(self) -> _Analysis:
        """Call this before the model's message is changed, if facts are to be asked for afterwards."""
        self._analysis = self._analysis or _Analysis(TypedModel(self._reader()), self._stated, self._observe)
        return self._analysis

    def of(self, name: str) -> Facts | None:
        """None for a name that the main graph did not have."""
        return self.read_model().of(name)


class _Analysis:
    def __init__(self, typed: TypedModel, stated: Mapping[str, Facts], observe: Observer) -> None:
        self._stated, self._observe, self._main, model = stated, observe, typed.main, typed.model
        self._inputs = {typed.main[name] for name in (*typed.inputs, *model.variables & model.graph.sources())}
        self._named = {name: term for name, term in typed.main.terms.items() if name not in model.made_names}
        for visit in typed.visits:
            if (call := visit.call) is not None and "::" in call.op:
                for term, formula in zip(call.outputs, typed.reader.formula_of(call)):
                    if formula is not None:  # the op's result counts as a copy of what its formula gives
                        term.call, term.index = Call(IDENTITY, [formula], {}, []), 0
                        term.call.outputs = (term,)
        calls = calls_behind(typed.main.terms.values())
        # A formula's guards may have asked for facts already, and the answers knew nothing of the premises.
        for asked in (*self._inputs, *(term for call in calls for term in (*call.inputs, *call.outputs))):
            if asked is not None and asked.facts_read and not asked.constant:
                asked.known = None
        self._demands = demands(calls)
        recorded = {entry.key: entry.value for entry in model.stored.proto.metadata_props}.get(guards.TESTED_INPUTS, "")
        self._tested = guards.tested(calls) | {term for term in self._inputs if term.name in recorded.splitlines()}
        self._guarded = self._tested | guards.discarded(calls)

    def of(self, name: str) -> Facts | None:
        return facts_of(self._named[name], self._refined) if name in self._named else None

    def tested_inputs(self) -> list[str]:
        return sorted(term.name for term in self._inputs & self._tested if term.name)

    def _refined(self, term: Term, found: Facts) -> Facts:
        dtype = term.type.dtype
        found = found._replace(guarded=term in self._guarded)
        if dtype is None:
            return found
        if term in self._inputs and term.name and term.name in self._stated:
            found = _as_stated(found, self._stated[term.name])
        elif is_float(dtype):
            found = self._of_floats(term, found)
        elif term.name is None:
            found = in_a_route(term, found)
        elif found.from_sizes and (term.sizes is not None or term.call is None or term.call.op in ("Add", "Sub")):
            found = as_size(found)
        if term in self._demands:
            found = self._demands[term].imposed_on(found)
        # Samples of integers say little: one sentence does not show the size of a vocabulary, or the longest length.
        if found.whole and dtype.itemsize > 2 and found[:2] == limits_of(dtype) and (seen := self._seen(term)):
            found = _near(found, seen)
        return found._replace(from_sizes=found.from_sizes and (not found.whole or found.fits("int32")))

    def _of_floats(self, term: Term, found: Facts) -> Facts:
        seen = self._seen(term)
        if term in self._inputs and term not in self._tested and (seen is None or seen.finite):
            found = found.given(*limits_of(term.dtype), FINITE_INPUTS)
        found = rounded(found, term.dtype, may_overflow=found.guarded or (seen is not None and not seen.finite))
        if seen is None or (found.from_sizes and found.whole) or (found.guarded and not found.finite):
            return found
        return _near(found, seen) if seen.finite else joined(found, seen._replace(whole=found.whole))

    def _seen(self, term: Term) -> Facts | None:
        return self._observe().get(term.name) if term.name and self._main.terms.get(term.name) is term else None


def _as_stated(found: Facts, stated: Facts) -> Facts:
    return found.clipped(*stated[:2])._replace(nan=stated.nan, whole=found.whole or stated.whole, basis=stated.basis)


def _near(found: Facts, seen: Facts) -> Facts:
    reach = MARGIN * max(seen.magnitude, 1)
    return found.given(-reach, reach, OBSERVED)
