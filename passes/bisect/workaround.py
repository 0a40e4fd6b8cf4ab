"""The advice of a bisection: the commands that keep all its culprits from the backend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx_rewrite.passes.bisect.bench import Bench
from onnx_rewrite.passes.bisect.cures import Cure, CureSearch, broad_cures, lowered
from onnx_rewrite.passes.bisect.faults import LocatedFault
from onnx_rewrite.passes.bisect.results import Workaround
from onnx_rewrite.passes.bisect.trace import TracedRun
from onnx_rewrite.passes.options import request_for
from onnx_rewrite.planning.plan import Request
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.shell import command_line
from onnx_rewrite.support.text import listed

_TARGET_FILE = "avoid.toml"


def true_faults(faults: Sequence[LocatedFault]) -> Sequence[LocatedFault]:
    """Without those that the cuts made, unless no other is left to explain the failure."""
    bench = faults[0].bench
    if len(faults) == 1 or bench.subject is not bench.original:
        return faults
    request = request_for(bench.original.model.proto)
    return [fault for fault in faults if not CureSearch(fault, request).is_due_to_the_cut()] or faults


def suggest_without_culprit(bench: Bench, path: str) -> Workaround | None:
    trace = bench.original
    if bench.subject is not trace or bench.device.is_batched:
        return None
    request = request_for(trace.model.proto)
    working = next((cure for cure in broad_cures(trace.model) if _cures_whole(cure, request, [bench])), None)
    return None if working is None else _lowering(working, trace, path, confirmed=True)


def suggest_workaround(faults: Sequence[LocatedFault], path: str) -> Workaround:
    bench, trace = faults[0].bench, faults[0].bench.original
    if bench.subject is not trace:
        return _for_second_model(faults)
    request, cure = request_for(trace.model.proto), Cure()
    #: The cures that were seen to work on their pieces, and the faults that have none of those.
    tested, unfixed = Cure(), list[LocatedFault]()
    for fault in faults:
        known = replace(request, target=cure.on(request.target))
        is_hopeless = any(_signature(fault) == _signature(other) for other in unfixed)
        cures = () if is_hopeless else CureSearch(fault, known).cures()
        new = next((new for new in cures if new == Cure() or _lowered_whole(cure | new, request, trace)), None)
        cure |= new or Cure()
        if new is not None and new.is_tested:
            tested |= new
        else:
            unfixed.append(fault)
    benches = list(dict.fromkeys(fault.bench for fault in faults))
    if bench.device.is_batched:
        confirmed = None
    elif working := next((c for c in _variants(cure, trace) if _cures_whole(c, request, benches)), None):
        return _lowering(working, trace, path, confirmed=True)
    else:
        confirmed = None if unfixed else False
    advice = _lowering(tested, trace, path, confirmed)
    if not tested.pins_shapes and trace.open_shapes():
        advice = replace(advice, remarks=("the pieces had fixed shapes, so `lower --input-shape` may be needed too",))
    if unfixed:
        return _with_split(advice, unfixed, "lowered.onnx" if advice.commands else path, "`lower` has no cure for")
    if confirmed is False:
        return _with_split(advice, faults, path, "or else, without `lower`, for")
    return advice


def _signature(fault: LocatedFault) -> list[object]:
    return [(node.op, list(node.proto.attribute)) for node in fault.nodes]


def _variants(cure: Cure, trace: TracedRun) -> list[Cure]:
    """The pieces had fixed shapes, so the whole may need them too."""
    return [cure, replace(cure, pins_shapes=True)] if trace.open_shapes() and not cure.pins_shapes else [cure]


def _lowered_whole(cure: Cure, request: Request, trace: TracedRun) -> Stored | None:
    return lowered(trace.model, replace(request, input_shapes=trace.open_shapes() if cure.pins_shapes else {}), cure)


def _cures_whole(cure: Cure, request: Request, benches: Sequence[Bench]) -> bool:
    trace = benches[0].original
    if cure.pins_shapes:
        benches = [bench for bench in benches if bench.original.open_shapes() == trace.open_shapes()]
    model = _lowered_whole(cure, request, trace)
    return model is not None and all(bench.score(bench.whole(model)).ratio <= 1 for bench in benches)


def _lowering(cure: Cure, trace: TracedRun, path: str, confirmed: bool | None) -> Workaround:
    flags = ["--deny", ",".join(cure.deny)] if cure.deny else []
    if lines := replace(cure, deny=()).to_toml():
        flags += ["--target", _TARGET_FILE]
    for name, shape in trace.open_shapes().items() if cure.pins_shapes else ():
        flags += ["--input-shape", f"{name}:{','.join(map(str, shape))}"]
    command = command_line("onnx-rewrite", "lower", path, "-o", "lowered.onnx", *flags)
    return Workaround((command,) if flags else (), cure.deny, lines, confirmed=confirmed)


def _with_split(advice: Workaround, faults: Sequence[LocatedFault], path: str, why: str) -> Workaround:
    """The device keeps only what comes before the earliest culprit."""
    trace, names = faults[0].bench.original, listed([f.bench.original.nodes[f.position].label for f in faults])
    outer = {trace.outer[index] for index in faults[0].members}
    inside = {name for node in outer for name in node.outputs}
    reads = [name for node in trace.outer[min(faults[0].members) :] if node in outer for name in node.reads()]
    cut = tuple(dict.fromkeys(n for n in reads if n in trace.producer and n not in trace.static and n not in inside))
    if not cut:
        remark = f"{why} {names}: no node comes before the first, so compute that one on the host"
        return replace(advice, remarks=(remark, *advice.remarks))
    command = command_line("onnx-rewrite", "split", path, "-o", "parts", "--at", ",".join(cut))
    remark = f"{why} {names}: `split` moves it, and all that follows, to the host"
    return replace(advice, commands=(*advice.commands, command), split_at=cut, remarks=(remark, *advice.remarks))


def _for_second_model(faults: Sequence[LocatedFault]) -> Workaround:
    ops = listed(list(dict.fromkeys(f.bench.original.nodes[f.position].op for f in faults)))
    remarks = [f"make the second model again with {ops} left as in the first, or rewritten by another rule"]
    if not faults[0].bench.device.is_reference:
        remarks.append("to tell the backend's faults from the second model's, bisect the second model alone")
    return Workaround(remarks=tuple(remarks))
