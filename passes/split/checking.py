"""Whether the device and then the host give what the whole model gave."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import onnx

from onnx_rewrite.backends import BackendError, Feeds
from onnx_rewrite.ir.facts import Facts
from onnx_rewrite.ir.walk import copied
from onnx_rewrite.passes.lower.verifying import verify_plan
from onnx_rewrite.planning.plan import Plan, Request
from onnx_rewrite.runtime.inputs import Sampler, read_inputs, run_given
from onnx_rewrite.runtime.loops import with_bounded_loops
from onnx_rewrite.runtime.run import Runner, Runners, brief
from onnx_rewrite.storage import Stored
from onnx_rewrite.support.errors import VerificationError
from onnx_rewrite.terms.premises import Ranges
from onnx_rewrite.verification import Inputs, Verification, verify


def verify_cut(original: Stored, parts: Mapping[str, Stored], inputs: Inputs | None, request: Request) -> Verification:
    """Compares the original with the parts joined again, then runs them apart, as they will be used."""
    joined = original.with_proto(
        functools.reduce(functools.partial(_joined, original.proto), (p.proto for p in parts.values()))
    )
    verification = verify(
        original, joined, inputs=inputs, input_ranges=request.input_ranges, sites=(), progress=request.progress
    )
    if _require_agreement(verification, " then ".join(parts)).samples:
        request.progress("running the parts one after the other")
        _run_apart(original, list(parts.values()), inputs, request.input_ranges)
    return verification


def verify_rewrites(
    original: Stored, parts: Mapping[str, Stored], after: Stored, planned: Plan, inputs: Inputs | None, ranges: Ranges
) -> Verification:
    """Compares the device's part as it was cut with the same part as it was lowered."""
    if "before" in parts:  # made-up values would not be what that part can give, such as a mask of 0 and 1
        inputs = _run_apart(original, [parts["before"]], inputs, ranges)
    elif inputs is not None:
        inputs = _given(original, inputs)
    if isinstance(inputs, list):
        names = {value.name for value in parts["device"].proto.graph.input}
        inputs = [{name: value for name, value in feeds.items() if name in names} for feeds in inputs]
    return _require_agreement(verify_plan(parts["device"], after, planned, inputs), "the device's part")


def _require_agreement(verification: Verification, subject: str) -> Verification:
    if verification.status == "differs":
        raise VerificationError(f"{subject} {verification}", verification)
    return verification


def _given(original: Stored, inputs: Inputs) -> list[Feeds]:
    return read_inputs(inputs, original.proto, original.proto)


def _joined(original: onnx.ModelProto, device: onnx.ModelProto, host: onnx.ModelProto) -> onnx.ModelProto:
    """The parts' nodes, weights and functions with the original's inputs. A constant that both have appears once."""
    joined = copied(device)
    graph, other = joined.graph, host.graph
    defined = {name for node in graph.node for name in node.output if name}
    defined |= {tensor.name for tensor in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    graph.node.extend(node for node in other.node if defined.isdisjoint(node.output))
    declared = {value.name for value in original.graph.input}
    taken = {value.name for value in (*graph.input, *other.input)}
    unread = [tensor for tensor in original.graph.initializer if tensor.name in declared and tensor.name not in taken]
    graph.initializer.extend(tensor for tensor in (*other.initializer, *unread) if tensor.name not in defined)
    graph.sparse_initializer.extend(tensor for tensor in other.sparse_initializer if tensor.values.name not in defined)
    del graph.input[:], graph.output[:]
    graph.input.extend(original.graph.input)
    graph.output.extend(other.output)
    graph.value_info.extend(other.value_info)
    joined.functions.extend(function for function in host.functions if function not in device.functions)
    joined.opset_import.extend(entry for entry in host.opset_import if entry not in device.opset_import)
    return joined


def _run_apart(original: Stored, parts: Sequence[Stored], inputs: Inputs | None, ranges: Ranges) -> list[Feeds]:
    """Each sample with the parts' outputs. A runtime holds inputs to their declared types, unlike the joined model."""
    if inputs is None:
        original, *parts = (with_bounded_loops(model, model)[0] for model in (original, *parts))
        facts = {name: Facts(low, high, nan=False) for name, (low, high) in ranges.items()}
        samples = Sampler(original, original, facts=facts).draw(Runners(original))
    else:
        samples = run_given(Runners(original), _given(original, inputs))
    values = [dict(sample.feeds) for sample in samples]
    for part in parts:
        run, names = Runner(part, samples[0].runner.backend), [value.name for value in part.proto.graph.output]
        for sample, known in zip(samples, values):
            try:
                known.update(zip(names, run(known)))
            except BackendError as error:
                raise VerificationError(f"device then host does not run on {sample.label}: {brief(error)}") from None
    return values
