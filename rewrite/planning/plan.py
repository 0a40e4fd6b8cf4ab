"""The plan for a whole model: a dry run of every edit. `lower` writes it, and `lint` reads it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from onnx.helper import set_model_props

from onnx_rewrite.ir.facts import Facts
from onnx_rewrite.ir.model import Model
from onnx_rewrite.ir.schemas import OLDEST_WRITTEN, newest_opset
from onnx_rewrite.ir.traits import BRIDGES
from onnx_rewrite.ir.types import DType
from onnx_rewrite.planning.blockers import Blocker
from onnx_rewrite.planning.cleanup import CleanupRules, cancel_bridges, clean_up
from onnx_rewrite.planning.covering import AvoidingOverflow, Covering
from onnx_rewrite.planning.ends import CheckedEnds, ConvertedEnd, check_ends, scalar_blockers
from onnx_rewrite.planning.legality import Legality
from onnx_rewrite.planning.lowering import Stuck, lower_nodes
from onnx_rewrite.planning.naming import Renaming, plain_renaming, rename, renaming_for_copies
from onnx_rewrite.planning.pinning import Shapes, declare_sizes, reader_of
from onnx_rewrite.planning.placement import mend_places
from onnx_rewrite.planning.quantizers import keep_quantized
from onnx_rewrite.planning.rewriting import LoweringResults, until_stable
from onnx_rewrite.planning.search import Planner
from onnx_rewrite.planning.sharing import unshare_constants
from onnx_rewrite.planning.sweep import Edit, RewriteContext, Sweep
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.budget import Budget
from onnx_rewrite.support.collector import rare_collections
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.progress import Progress, silent
from onnx_rewrite.targets import Target
from onnx_rewrite.terms.guards import TESTED_INPUTS, is_plain_test
from onnx_rewrite.terms.library import Library
from onnx_rewrite.terms.premises import Observer, Premises, Ranges, stated_facts
from onnx_rewrite.terms.scope import Reader, Scope

#: One round of an optional pass. It is repeated until it changes nothing.
Pass = Callable[[RewriteContext], None]
#: The search steps of a whole run: so many, and so many more for each node of the model.
BASE_STEPS, STEPS_PER_NODE = 30_000, 2_000
#: More than a sweep keeps alive for a node.
_OBJECTS_PER_NODE = 50


@dataclass(frozen=True)
class Request:
    library: Library
    target: Target
    opset: int | None = None
    input_shapes: Shapes = field(default_factory=dict)
    freeze_weights: bool = False
    exact: bool = False
    input_ranges: Ranges = field(default_factory=dict)
    #: Gives the facts of the model's values on the user's inputs.
    observe: Observer = dict
    #: Where the model is cut out of a larger one: that one, whose guards and indices say more of its values.
    whole: Stored | None = None
    converted_ends: Sequence[ConvertedEnd] = ()
    passes: Sequence[Pass] = ()
    cleanup: CleanupRules = CleanupRules()  # noqa: RUF009 (immutable)
    progress: Progress = silent


class Strategy(NamedTuple):
    """How one attempt differs from the plain one, which lowers node by node and then cleans up."""

    #: Values whose nodes a built-in pattern may take away: those with no route, and those with no exact one.
    unlowered: frozenset[str] = frozenset()
    conditional: frozenset[str] = frozenset()
    #: Dtypes to do without, although the target has them.
    avoided: Collection[DType] = ()
    #: Whether values of a refused rank or dtype get stand-ins.
    bridges: bool = True


@dataclass
class Plan:
    context: RewriteContext
    request: Request
    strategy: Strategy
    #: The nodes that have no route.
    stuck: Sequence[Stuck]
    #: The outputs of the nodes that are approximated, or rewritten on a condition.
    conditional: frozenset[str]
    #: The constants of which each reader has got a copy.
    unshared: Sequence[str]
    #: Where input shapes were pinned: the terms of the main graph.
    pinned: Scope | None

    @cached_property
    def ends(self) -> CheckedEnds:
        return check_ends(self.context, self.request.converted_ends)

    @cached_property
    def renaming(self) -> Renaming | None:
        """It is done as the plan is written, so edits and blockers have the names that the user knows."""
        model, target = self.context.model, self.request.target
        if target.plain_names:
            return plain_renaming(model)
        return renaming_for_copies(model) if target.numbers_copies else None

    @cached_property
    def blockers(self) -> list[Blocker]:
        scalars = scalar_blockers(self.context.model.stored.proto, self.request.target)
        return [*(stuck.blocker for stuck in self.stuck if not stuck.may_stay), *self.ends.unfit, *scalars]

    @property
    def kept(self) -> list[Blocker]:
        """Nodes with no route that may stay all the same."""
        return [stuck.blocker for stuck in self.stuck if stuck.may_stay]

    @property
    def edits(self) -> list[Edit]:
        return self.context.edits

    @property
    def changes_graph(self) -> bool:
        return bool(self.edits or self.unshared or self.renaming)

    @property
    def opset(self) -> int:
        return self.context.planner.opset

    @property
    def later_opsets(self) -> set[int]:
        """The opsets in which something that was tried could have been written."""
        return self.context.later_opsets.union(*(stuck.blocker.opsets for stuck in self.stuck))

    def write(self) -> Stored:
        """Put the plan into the model's protobuf message, once."""
        model, renaming = self.context.model, self.renaming
        if self.pinned is not None:
            declare_sizes(self.pinned)
        same_versions = self.opset == model.opset and model.ir_version == model.stored.proto.ir_version
        if self.edits or self.unshared or not same_versions or self.request.freeze_weights or self.request.passes:
            self._record_tested_inputs()
            with rare_collections(_OBJECTS_PER_NODE * model.size):
                model.write(self.opset)
        if renaming is not None:
            rename(model.stored.proto, renaming)
            origins = self.context.origins
            origins |= {new: origins.get(old, old) for old, new in renaming.values.items()}
        return model.stored

    def _record_tested_inputs(self) -> None:
        """A later run does not see a test for NaN that has become arithmetic, and would take inputs as finite."""
        replaced = (edit.before[-1] for edit in self.edits if edit.rules)
        if any(is_plain_test(node.op, node.inputs) for node in replaced):
            proto, names = self.context.model.stored.proto, self.context.premises.read_model().tested_inputs()
            if names:
                others = {entry.key: entry.value for entry in proto.metadata_props}
                set_model_props(proto, others | {TESTED_INPUTS: "\n".join(names)})


def plan(stored: Stored, request: Request, budget: Budget | None = None) -> Plan:
    """At the opset asked for; else at the model's own where the target allows it, or the lowest that has a route."""
    with rare_collections(_OBJECTS_PER_NODE * len(stored.proto.graph.node)):
        model, (lowest, highest) = Model(stored), _opset_range(request)
        budget = budget or Budget(BASE_STEPS + STEPS_PER_NODE * model.size)
        best = _plan_at(request.opset or min(max(model.opset, lowest), highest), model, request, budget)
        if best.opset < OLDEST_WRITTEN and (best.edits or best.blockers or best.later_opsets):
            best = _plan_at(OLDEST_WRITTEN, Model(stored), request, budget)
        wanted = best.later_opsets
        for opset in opset_ladder(best.opset, wanted, request.opset or highest):
            if not best.blockers or budget.is_spent:
                break
            later = _plan_at(opset, Model(stored), request, budget)
            wanted |= later.later_opsets
            best = min(best, later, key=lambda found: len(found.blockers))
        return best


def opset_ladder(opset: int, wanted: set[int], highest: int) -> Iterator[int]:
    """The wanted opsets above this one, the lowest first. The caller adds to `wanted` as it learns more."""
    while later := [other for other in wanted if opset < other <= highest]:
        yield (opset := min(later))


def _opset_range(request: Request) -> tuple[int, int]:
    target, opset = request.target, request.opset
    lowest, highest = target.min_opset or 1, min(target.max_opset or newest_opset(), newest_opset())
    if opset is not None and not max(lowest, OLDEST_WRITTEN) <= opset <= highest:
        raise UsageError(f"the opset must be from {max(lowest, OLDEST_WRITTEN)} to {highest}, not {opset}")
    return lowest, highest


def _with_patterns(best: Plan) -> Plan:
    """A pattern takes accepted nodes with it, so it is a route only for a node that has no exact one of its own."""
    unlowered = frozenset(name for stuck in best.stuck for name in (*stuck.node.outputs, stuck.blocker.origin))
    strategy = best.strategy._replace(unlowered=unlowered, conditional=best.conditional)
    if not _patterns(best.context, best.request, strategy).index:
        return best
    context = _restarted(best)
    if not _patterns(context, best.request, strategy).run_if_possible():
        best.context.later_opsets |= context.later_opsets
        return best
    return _attempt(context, best.request, strategy)


def _without_uncastable_integers(best: Plan) -> Plan:
    """Routes make integers that the target has but cannot cast to. With floats in their place, they may get through."""
    if not best.blockers or not (avoided := best.context.planner.legality.uncastable_integers()):
        return best
    found = _again(best, best.strategy._replace(avoided=avoided))
    return best if found.blockers else found


def _without_bridges(best: Plan) -> Plan:
    """Bridges that do not cancel fall back to another processor too. They are no gain unless fewer nodes then do."""
    if not best.request.target.falls_back or not any(_is_new_bridge(stuck, best) for stuck in best.stuck):
        return best
    found = _again(best, best.strategy._replace(bridges=False))
    return min(found, best, key=lambda each: (len(each.blockers), len(each.stuck)))


def _is_new_bridge(stuck: Stuck, made_by: Plan) -> bool:
    node = stuck.node
    return node.op in BRIDGES and any(node.outputs[0] in names for names in made_by.context.new_nodes.values())


#: What is tried after the plain strategy, in this order. Each starts from the original, and gives the better plan.
_RETRIES = (_with_patterns, _without_uncastable_integers, _without_bridges)


def _plan_at(opset: int, model: Model, request: Request, budget: Budget) -> Plan:
    context = begin(model, request, Planner(request.library, request.target, opset, request.exact, budget))
    _improve(context, request)
    best = _attempt(context, request, Strategy())
    for retry in _RETRIES:
        if not budget.is_spent:
            best = retry(best)
    return best


def _again(last: Plan, strategy: Strategy) -> Plan:
    context = _restarted(last)
    _patterns(context, last.request, strategy).run_if_possible()
    return _attempt(context, last.request, strategy)


def _restarted(last: Plan) -> RewriteContext:
    """The original model again, with the same planner, which remembers what has no route."""
    context = begin(Model(last.context.model.stored), last.request, last.context.planner)
    _improve(context, last.request)
    return context


def _patterns(context: RewriteContext, request: Request, strategy: Strategy) -> Covering:
    built_in = [rule for rule in request.library.rewrites if rule.is_built_in]
    rules = [rule for rule in built_in if not request.cleanup.is_special(rule)]
    return Covering(context, rules, strategy.unlowered, strategy.conditional)


def begin(
    model: Model, request: Request, planner: Planner, stated: Mapping[str, Facts] | None = None
) -> RewriteContext:
    """The context for sweeps over the model, with its weights frozen, its IR version chosen and its shapes pinned.

    `stated` takes the place of the request's input ranges.
    """

    def read(each: Model) -> Reader:
        return reader_of(each, request.input_shapes, request.freeze_weights, request.library.formula_of)

    reader = read(model)
    model.choose_ir_version(planner.opset, request.opset is not None, request.target.max_ir_version)
    original, stated = request.whole or model.stored, stated or stated_facts(request.input_ranges)
    premises = Premises(lambda: read(Model(original)), stated, request.observe)
    reader.facts_by_name = premises.of
    return RewriteContext(model, planner, reader, premises, request.progress)


def _improve(context: RewriteContext, request: Request) -> None:
    """Run the user's patterns and the optional passes."""
    own = [rule for rule in request.library.rewrites if not rule.is_built_in]

    def one_round() -> bool:
        count = len(context.edits)
        LoweringResults(context, own).run_if_possible()
        for optional in request.passes:
            optional(context)
        # One sweep has seen past the nodes that it only bypassed. Rules of another sweep have not.
        is_one_sweep = len(request.passes) + bool(own) == 1
        return any(not (is_one_sweep and edit.is_bypass) for edit in context.edits[count:])

    until_stable(context, one_round)


def _attempt(context: RewriteContext, request: Request, strategy: Strategy) -> Plan:
    planner, target, first_edit = context.planner, request.target, len(context.edits)

    def lower(context: RewriteContext) -> list[Stuck]:
        return lower_nodes(context, folds_shapes=bool(request.input_shapes), strict_opset=request.opset is not None)

    keep_quantized(context, request.cleanup)
    # With no word on the inputs nothing is shown to fit, and every such formula would be rewritten.
    if target.compute_dtype == "float16" and (request.input_ranges or request.observe is not dict):
        AvoidingOverflow(context, request.cleanup.overflows).run_if_possible()
    if strategy.bridges and (target.max_rank or target.max_dim or target.dtypes is not None or strategy.avoided):
        legality = Legality(target, planner.opset, bridging=True, avoided=strategy.avoided)
        bridging = Planner(request.library, target, planner.opset, request.exact, planner.budget, legality)
        lower(bridged := replace(context, planner=bridging))
        cancel_bridges(bridged, planner, request.cleanup)
    stuck = lower(context)
    edits = context.edits[first_edit:]
    if edits:
        if clean_up(context, request.cleanup):  # nodes have new inputs, and are judged again
            stuck = lower(context)
        _improve(context, request)
    stuck = [*_alive(stuck, context.model), *mend_places(context)]
    shared = [] if target.shared_constants else unshare_constants(context.model)
    outputs = frozenset(name for edit in edits if edit.is_conditional for name in edit.before[-1].outputs)
    pinned = Sweep(context).run() if request.input_shapes else None
    return Plan(context, request, strategy, stuck, outputs, shared, pinned)


def _alive(stuck: Sequence[Stuck], model: Model) -> list[Stuck]:
    """A node with no route is no obstacle if it has died since."""
    alive = {id(node.proto) for graph in model.graph.walk() for node in graph.nodes} if stuck else set()
    return [each for each in stuck if any(id(node.proto) in alive for node in (each.node, *each.callers))]
