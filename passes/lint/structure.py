"""Checks of the file, and of the structure of its graphs."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from onnx_rewrite.ir.graph import Graph, Node
from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.ir.traits import CASTS, MOVING, NONDETERMINISTIC, QDQ
from onnx_rewrite.ir.types import is_float
from onnx_rewrite.ir.walk import DEFAULT_DOMAINS, subgraphs
from onnx_rewrite.passes.lint.findings import Check, Remark, Where, check
from onnx_rewrite.passes.lint.subject import Subject
from onnx_rewrite.storage import ExternalDataError, LfsPointer
from onnx_rewrite.support.errors import ModelError
from onnx_rewrite.terms.reader import Visit, value_of
from onnx_rewrite.terms.term import Term

_SIMPLIFY = "`onnx-rewrite lower --pass simplify` removes it"
#: On constants these cost nothing worth a warning.
_CHEAP = MOVING | CASTS | {"Constant", "ConstantOfShape", "Concat", "Range", "Trilu"}


@check("G001", "error")
def not_a_model(subject: Subject) -> Iterator[Remark]:
    """The file cannot be read as an ONNX model.

    It is missing, empty or cut short, is another framework's model or a web page, or is newer than the installed
    onnx. The finding says which. Nothing else can be checked, and the exit status is 2.
    """
    return iter(())


@check("G002", "error")
def lfs_pointer(subject: Subject) -> Iterator[Remark]:
    """The file, or its external data, is a Git LFS pointer.

    The repository was cloned without its large files, so a few lines of text stand in the model's place.

    Run `git lfs pull`. In GitHub Actions, give `actions/checkout` the option `lfs: true`.
    """
    return iter(())


@check("G003", "error")
def missing_external_data(subject: Subject) -> Iterator[Remark]:
    """The file that holds the model's weights is missing, too short, or outside the model's folder.

    A large model is two files, and often only the `.onnx` is copied or committed. For the pre-commit hooks, a file
    that git does not track is missing too.

    Put the data file beside the model, under the name that the finding gives.
    """
    return iter(())


def check_for_unreadable(error: ModelError) -> Check:
    """These three are found by loading the model, before any check can run."""
    if isinstance(error, LfsPointer):
        return lfs_pointer
    return missing_external_data if isinstance(error, ExternalDataError) else not_a_model


def place_of(error: ModelError, graph: onnx.GraphProto) -> Where:
    """Where the node is that an error about the graph blames."""
    pending = [(Graph(graph, 1), tuple[str, ...]())] if error.node is not None else []
    for part, path in pending:
        for node in part.nodes:
            if node.proto is error.node:
                return Where(node.label, node.op, path)
            names = [f"{node.label}.{name}" for name, _ in subgraphs(node.proto)]
            pending += [(body, (*path, name)) for name, body in zip(names, node.bodies)]
    return Where()


@check("G004", "error")
def invalid_graph(subject: Subject) -> Iterator[Remark]:
    """The graph breaks ONNX's rules.

    A value is read and never defined, or is defined twice; there is a cycle; an input has no type; or a node's domain
    is not imported. Hand-written graph surgery is the usual cause. Broken wiring hides every other finding.

    Repair the script that edited the model.
    """
    proto = subject.stored.proto
    imported = {entry.domain for entry in proto.opset_import}
    imported.update(DEFAULT_DOMAINS if not imported or imported.intersection(DEFAULT_DOMAINS) else ())
    for graph, path in subject.typed.graphs:
        for node in graph.nodes:
            if node.proto.domain not in imported:
                domain = node.proto.domain or "ai.onnx"
                yield Remark(Where(node.label, node.op, path), f"the model imports no opset for the domain {domain}")
            if not node.outputs and schema_of(node.op, node.opset):
                yield Remark(Where(node.label, node.op, path), f"this {node.op} has no output")
    for value in proto.graph.input:
        kind = value.type.WhichOneof("value")
        if kind is None or (kind == "tensor_type" and not value.type.tensor_type.elem_type):
            yield Remark(Where(value.name), "an input has no type")
    if not proto.graph.output:
        yield Remark(Where(), "the graph has no output")
    if len(set(names := [tensor.name for tensor in proto.graph.initializer])) < len(names):
        seen: set[str] = set()
        for name in names:
            if name in seen:
                yield Remark(Where(name), "two initializers have one name")
            seen.add(name)


@check("G005", "error")
def invalid_node(subject: Subject) -> Iterator[Remark]:
    """A node does not match its op's schema in the model's opset.

    An attribute is missing or unknown, an input is missing, or the dtypes are not ones that the op takes. Changing a
    model's opset number without converting its nodes does this, and so does a partial conversion to float16.

    Correct the node. To change the opset, use `onnx-rewrite lower --opset N` on the original model.
    """
    for fault in subject.faults.found.values():
        if fault.kind == "invalid":
            yield Remark(fault.visit.where, f"{fault.visit.op} in opset {fault.visit.node.opset}: {fault.text}")


@check("G006", "warning")
def training_mode(subject: Subject) -> Iterator[Remark]:
    """A node is in training mode.

    Dropout then zeroes values at random, and a batch normalisation uses the statistics of the batch, not the learnt
    ones. Results change from run to run or with the batch, and most converters refuse the node.

    Export for inference; in PyTorch, call `model.eval()` first.
    """
    for visit in subject.typed.visits:
        if _trains(visit):
            yield Remark(visit.where, f"{visit.op} is in training mode", "export the model for inference")
    if subject.stored.proto.training_info:
        yield Remark(Where(), "the model carries a training graph", "export the model for inference")


def _trains(visit: Visit) -> bool:
    if visit.op == "Dropout":
        mode, ratio = value_of(visit.input(2)), value_of(visit.input(1))
        return mode is not None and bool(mode.any()) and (ratio is None or bool(ratio.any()))
    if visit.op == "BatchNormalization" and any(visit.node.outputs[1:]):
        return True
    flags = visit.node.proto.attribute if "BatchNorm" in visit.op else ()
    return any(a.name in ("training_mode", "is_training") and a.i for a in flags) or ".training::" in visit.op


@check("G007", "warning")
def dead_node(subject: Subject) -> Iterator[Remark]:
    """No output depends on a node.

    Some runtimes compute it all the same, and a converter can fail on it. It may also be a head whose output was
    left out of the export by mistake.

    `onnx-rewrite lower --pass simplify` removes it, as does `--fix --pass simplify`.
    """
    for graph, path in subject.typed.graphs:
        for node in _dead(graph):
            if node.op != "Constant":
                found = _removable(subject, Where(node.label, node.op, path), f"no output depends on {node.op}")
                yield found._replace(group="dead")


@check("G008", "warning")
def unused_weight(subject: Subject) -> Iterator[Remark]:
    """No node reads a stored tensor.

    It only makes the file larger, and ONNX Runtime warns of it at each load. Tensors of a few values are not reported.

    `onnx-rewrite lower --pass simplify` removes it, as does `--fix --pass simplify`.
    """
    for graph, path in subject.typed.graphs:
        constants = {n.outputs[0]: a.t for n in graph.nodes if n.op == "Constant" for a in n.proto.attribute[:1]}
        for name, tensor in (graph.initializers | constants).items():
            if name in graph.idle and name not in graph.pinned and (name not in constants or sum(tensor.dims) > 16):
                found = _removable(subject, Where(name, "", path), "no node reads this weight")
                yield found._replace(fixable=False, help="") if name in graph.inputs else found


def _dead(graph: Graph) -> list[Node]:
    needed, dead = set(graph.pinned), []
    for node in reversed(graph.nodes):
        if needed.isdisjoint(filter(None, node.outputs)):
            dead.append(node)
        else:
            needed.update(node.reads())
    return dead[::-1]


def _removable(subject: Subject, where: Where, message: str) -> Remark:
    fixable = "simplify" in subject.settings.passes
    return Remark(where, message, "remove it, by the pass simplify" if fixable else _SIMPLIFY, fixable)


@check("G009", "warning")
def constant_compute(subject: Subject) -> Iterator[Remark]:
    """A node computes on weights alone, so it gives the same result on every run.

    Most runtimes fold it when they load the model. Converters that cannot do so for this op fail, or leave the layer
    out in silence. Changes of layout, dequantisation, and arithmetic on scalars and shapes are not reported.

    `onnx-rewrite lower --pass simplify` computes it once, unless the result would make the file much larger.
    """
    fixed: set[Term] = set()
    #: Those that come from a stored float tensor, and not only from scalars and shapes.
    from_weights: set[Term] = set()
    #: Those that come from quantised weights, which folding would blow up.
    unpacked: set[Term] = set()
    for visit in subject.typed.visits:
        given = visit.given
        if (
            visit.node.bodies
            or visit.op in NONDETERMINISTIC
            or not all(t.constant or t in fixed for t in given)
            or not given
        ):
            continue
        fixed.update(visit.outputs)
        if visit.plain_op in QDQ or any(term in unpacked or _is_packed(visit, term) for term in given):
            unpacked.update(visit.outputs)
        elif any(term in from_weights or _is_weight(term) for term in given):
            from_weights.update(visit.outputs)
            result = visit.outputs[0]
            if visit.op not in _CHEAP and not result.type.containers and result.name not in visit.scope.graph.idle:
                advice = "`onnx-rewrite lower --pass simplify` computes it once and stores the result"
                yield Remark(visit.where, f"only constants feed {visit.op}", advice, group="constants")


def _is_packed(visit: Visit, term: Term) -> bool:
    is_narrow = term.type.dtype is not None and (term.dtype.itemsize == 1 or term.dtype == "int32")
    return visit.op == "Cast" and is_narrow


def _is_weight(term: Term) -> bool:
    return term.call is None and term.constant and is_float(term.dtype) and (term.type.count or 0) > 1


@check("G010", "warning")
def weight_is_input(subject: Subject) -> Iterator[Remark]:
    """A weight is listed among the model's inputs.

    From IR version 4 on, that makes it a default which the caller may replace. Nothing can be folded into it, and
    converters that need constant weights refuse the layer.

    `--fix --freeze-weights` makes it a constant. In PyTorch, export with `keep_initializers_as_inputs=False`.
    """
    graph, frozen = subject.stored.proto.graph, subject.settings.freeze_weights
    for value in () if subject.model.lists_weights_as_inputs else graph.input:
        if value.name in subject.model.graph.initializers:
            advice = "make it a constant" if frozen else "--fix --freeze-weights makes it a constant"
            yield Remark(Where(value.name), "a weight is an input too, and so is not a constant", advice, frozen)


@check("G011", "warning")
def unsorted_nodes(subject: Subject) -> Iterator[Remark]:
    """A node comes before one that feeds it.

    The standard asks for nodes in the order in which they can run. ONNX Runtime sorts them itself; ONNX's checker and
    most converters refuse the model.

    `--fix` sorts them, as does any `lower`.
    """
    for graph, path in subject.typed.graphs:
        for node, written in zip(graph.nodes, graph.proto.node):
            if node.outputs != written.output[:]:
                first = Node.of(written, node.opset)
                where = Where(first.label, first.op, path)
                yield Remark(where, "it comes before a node that feeds it", "sort the nodes", fixable=True)
                break
