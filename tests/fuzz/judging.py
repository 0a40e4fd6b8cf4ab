"""What must hold of every call of `lower`, judged without the product's verifier."""

import re
import traceback
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import onnx

import onnx_rewrite
from onnx_rewrite.backends import BackendError
from onnx_rewrite.passes.lower.dry_run import DryRun
from onnx_rewrite.support.clock import OutOfTime, interrupted_after
from tests.fuzz.cases import shapes_of, target_of, with_options
from tests.fuzz.comparing import TALLY, Comparison, converted, run, stated_ranges
from tests.fuzz.samples import within
from tests.models import nodes, onnxruntime

_ERRORS = onnxruntime.capi.onnxruntime_pybind11_state
_RUNTIME_ERRORS = _ERRORS.Fail, _ERRORS.InvalidArgument, _ERRORS.InvalidGraph, _ERRORS.RuntimeException
#: The outcomes that are no fault. A model that ONNX Runtime cannot run is not counted.
LOWERED, UNCHANGED, REFUSED, UNUSABLE = SOUND = "lowered", "unchanged", "refused", "unusable"


class Outcome(NamedTuple):
    kind: str
    detail: str = ""


class Fault(Exception):
    """Its arguments are those of an Outcome."""


def lower(case, model=None, verify=False):
    options = case.options | {"target": target_of(case.options), "verify": verify}
    with interrupted_after(case.seconds):
        return onnx_rewrite.lower(case.model if model is None else model, **options)


def judge(case, verify=False, thorough=True):
    """With `verify`, a result that is found right must pass the product's verifier too.

    Without `thorough`, two costly things are left out: the second lowering, and the search for a refusal's hints.
    """
    try:
        onnx.checker.check_model(case.model, full_check=True)
        run(case.model, case.samples)
    except Exception as error:
        return Outcome(UNUSABLE, str(error))
    try:
        with nullcontext() if thorough else mock.patch.object(DryRun, "hints", []):
            return _judged(case, verify, thorough)
    except OutOfTime:
        return Outcome("endless", f"no answer in {case.seconds} CPU seconds")
    except Fault as fault:
        return Outcome(*fault.args)
    except onnx_rewrite.VerificationError as error:
        return Outcome("false alarm", str(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return Outcome("crash", f"{type(error).__name__} in {frame.name}: {error}")


def _judged(case, verify, thorough):
    before = case.model.SerializeToString()
    result = _attempt(case)
    if isinstance(result, onnx_rewrite.LoweringError) and (hinted := _hinted(case, str(result))):
        refusal, result = result, _attempt(hinted)
        helps = not isinstance(result, onnx_rewrite.LoweringError) or _blocked(refusal) - _blocked(result)
        _require(
            helps, "useless hint", [key for key in hinted.options if hinted.options[key] is not case.options.get(key)]
        )
        TALLY["hints followed"] += 1
        case = hinted
    if isinstance(result, onnx_rewrite.LoweringError):
        return Outcome(REFUSED, result.blockers[0].refused)
    _require(case.model.SerializeToString() == before, "input modified")
    _check_valid(result.model)
    _check_accepted(case, result, target_of(case.options))
    if result.model != case.model:
        _check_outputs(case, result)
        if thorough:
            _check_stable(case, result.model)
    if verify:
        _check_verified(case, result)
    return Outcome(LOWERED if result.model != case.model else UNCHANGED)


def _attempt(case):
    """A result, or a refusal that names its nodes."""
    try:
        return lower(case)
    except onnx_rewrite.LoweringError as error:
        _require(error.blockers and all(b.op in str(error) for b in error.blockers), "unclear refusal", error)
        return error


def _blocked(refusal):
    return Counter((blocker.location, blocker.refused) for blocker in refusal.blockers)


def _hinted(case, message):
    """The case with the flags that a refusal suggests, or None."""
    first, hinted = case.samples[0], case
    flags = "".join(re.findall(r"^Tried: .* a route with (.*)", message, re.MULTILINE))
    if ranges := stated_ranges(flags):
        ranges = case.options.get("input_ranges", {}) | ranges
        given = {"inputs": within(case.options["inputs"], ranges)} if "inputs" in case.options else {}
        hinted = with_options(hinted, input_ranges=ranges, **given)
    if "--convert-io" in flags:
        hinted = with_options(hinted, convert_io=True)
    if "--freeze-weights" in flags:
        hinted = with_options(hinted, freeze_weights=True)
    if "--input-shape" in flags:
        alike = [feeds for feeds in case.samples if shapes_of(feeds) == shapes_of(first)]
        hinted = replace(with_options(hinted, input_shapes=shapes_of(first)), samples=alike)
    if not flags and "--inputs FILE" in message:
        hinted = with_options(case, inputs=within(first, case.options.get("input_ranges", {})))
    return None if hinted is case else hinted


def _require(holds, kind, detail=""):
    if not holds:
        raise Fault(kind, str(detail))


def _check_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Fault("invalid", str(error)) from None


def _check_accepted(case, result, target):
    """Ops, opset and plain limits are read off the model. The second lowering answers for a target's finer rules."""
    model = result.model
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    in_range = (target.min_opset or 1) <= opset <= (target.max_opset or opset)
    _require(in_range and opset == case.options.get("opset", opset), "not accepted", f"opset {opset}")
    if result.report.kept:
        is_in_doubt = any(entry.get("sometimes") for entry in target.to_dict().get("refuse", ()))
        _require(target.falls_back or is_in_doubt, "not accepted", f"{result.report.kept[0].op} was kept")
        return
    functions = {function.name: function for function in model.functions}
    pending, ops = list(nodes(model.graph)), set()
    while pending:
        node = pending.pop()
        pending += nodes(functions.pop(node.op_type)) if node.op_type in functions else ()
        ops |= set() if node.domain else {node.op_type}
    refused = {op for op in ops if op in case.options.get("deny", ()) or not target.lists(op, opset)}
    _require(not refused, "not accepted", sorted(refused))
    if isinstance(case.options.get("target"), dict):
        graph = onnx.shape_inference.infer_shapes(model).graph
        made = {name for node in graph.node if node.op_type != "Constant" for name in node.output}
        for value in (value for value in (*graph.value_info, *graph.output) if value.name in made):
            if (tensor := value.type.tensor_type).elem_type:
                dtype, rank = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), len(tensor.shape.dim)
                _require(rank <= (target.max_rank or rank), "not accepted", f"{value.name} has rank {rank}")
                _require(dtype in (target.dtypes or [dtype]), "not accepted", f"{value.name} is {dtype}")


def _check_outputs(case, result):
    names = [value.name for value in result.model.graph.output]
    _require(names == [value.name for value in case.model.graph.output], "differs", f"the outputs are {names}")
    try:
        difference = Comparison(case, result).difference()
    except (BackendError, *_RUNTIME_ERRORS) as error:
        raise Fault("does not run", str(error)) from None
    _require(not difference, "differs", difference)


def _check_stable(case, model):
    TALLY["models lowered again"] += 1
    if "inputs" in case.options:
        case = with_options(case, inputs=converted(case.options["inputs"], model))
    try:
        again = lower(case, model)
    except onnx_rewrite.LoweringError as error:
        raise Fault("refused the second time", error.blockers[0].refused) from None
    _require(again.model == model, "changed the second time", again.report)


def _check_verified(case, result):
    """The verifier is right to refuse inputs on which the original itself overflows."""
    if "inputs" not in case.options or not Comparison(case, result).is_void(case.options["inputs"]):
        lower(case, verify=True)
        TALLY["models verified"] += 1
