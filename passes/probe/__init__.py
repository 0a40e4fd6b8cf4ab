"""`probe`: write a target by experiment.

`envelope` and `arithmetic` find what holds for all ops. For each op, `survey` then chooses small `cases`, and
`induction` explains the failures with the fewest `conditions`. Each explanation is then tested on new cases
that could refute it. `blocks` tries ops together, and `profile` gathers all findings into a target,
which `shortening` tidies. The `runner` puts many `trials` into one model, and keeps a `journal` of them.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

from onnx import ModelProto

from onnx_rewrite.backends import open_backend
from onnx_rewrite.backends.timeouts import AdaptiveTimeout
from onnx_rewrite.ir import walk
from onnx_rewrite.ir.schemas import schema_of
from onnx_rewrite.passes.models import load
from onnx_rewrite.passes.probe.journal import Journal, identity
from onnx_rewrite.passes.probe.profile import USUAL_OPSETS, Profiler, probed_ops
from onnx_rewrite.passes.probe.runner import Batcher
from onnx_rewrite.passes.probe.shortening import shortened
from onnx_rewrite.patterns import built_in_rules
from onnx_rewrite.storage.pending import PendingFile
from onnx_rewrite.support.errors import UsageError
from onnx_rewrite.support.progress import Progress, status_line
from onnx_rewrite.support.text import listed, printable
from onnx_rewrite.targets import Target, load_target, op_names, to_toml
from onnx_rewrite.targets.names import spelt
from onnx_rewrite.terms.library import Library

#: With the ops of the target `core`, these make up most models.
_COMMON = """
    ArgMax AveragePool BatchNormalization Clip ConstantOfShape ConvTranspose DepthToSpace DequantizeLinear Einsum Erf
    Expand Flatten GRU Gelu Gemm GlobalAveragePool GridSample HardSigmoid HardSwish Identity InstanceNormalization
    LSTM LayerNormalization LeakyRelu MaxPool Neg PRelu Pad Pow QuantizeLinear Range ReduceL2 ReduceMean Relu Resize
    Shape Sigmoid Softmax Split Squeeze Tanh Tile TopK Unsqueeze
"""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a probe. `target` has what was found until then."""

    def __init__(self, target: Target) -> None:
        self.target = target


def probe(
    backend: str,
    python: str | None = None,
    *,
    name: str | None = None,
    ops: str | Iterable[str] | None = None,
    model: Any = None,
    effort: float = 1,
    max_runs: int | None = None,
    journal: str | os.PathLike[str] | None = None,
    timeout: float = 30,
    progress: Progress | None = None,
) -> Target:
    """Run small models on a backend, and describe what it refuses or computes wrongly.

    Args:
        backend: a built-in name, file.py:function, or command:TEXT.
        python: the interpreter or virtual environment that runs the backend.
        name: the target's name. None takes the backend's.
        ops: the ops to try; the others are recorded as unknown. None tries all that have a generator.
        model: try its ops first, in its opset. Without `ops`, only those of the target `core` follow.
        effort: scales the number of random models for each op.
        max_runs: stop after this many runs of the backend. With 0, only the journal is read.
        journal: a file that keeps each outcome, so that a later call repeats no run.
        timeout: the seconds that one small model may take, after which it counts as refused.
        progress: called with a line of text before each step. None shows it on a terminal.

    Raises:
        UsageError: the backend does not start, or runs no model at all.
        KeyboardInterrupt: with what was found until then as its attribute `target`.
    """
    for option, value in (("effort", effort), ("timeout", timeout)):
        if not (isinstance(value, (int, float)) and 0 < value < math.inf):
            raise UsageError(f"the {option} must be a number above 0, not {value!r}")
    if max_runs is not None and not (isinstance(max_runs, int) and max_runs >= 0):
        raise UsageError(f"the number of runs must be a whole number from 0 up, not {max_runs!r}")
    library = Library(built_in_rules())
    proto = model if model is None or isinstance(model, ModelProto) else load(model).proto
    tiers = _tiers(ops, proto, probed_ops(library))
    with open_backend(backend, python, timeout) as runtime, status_line() as status:
        kept = Journal(None if journal is None else Path(journal), identity(runtime, python), timeout)
        runner = Batcher(AdaptiveTimeout(runtime, least=3), kept, max_runs, runtime.gives_outputs)
        profiler = Profiler(runner, library, progress or status)

        def found() -> Target:
            table = profiler.table()
            if not runtime.gives_outputs:
                table["notes"].append("The command gives no outputs, so only its refusals were seen.")
            label = PurePath(runtime.label).name  # a target is passed around; the folder of a function is private
            source = f"onnx-rewrite probe --backend {label if runtime.gives_outputs else f'command:{label}'}"
            description = f"{label} {runtime.version}".rstrip()
            return shortened(Target(name or label, description=description, source=source, **table))

        try:
            profiler.run(tiers, effort, USUAL_OPSETS if proto is None else [walk.opset_of(proto)])
        except KeyboardInterrupt:
            raise Interrupted(found()) from None
        return found()


def probe_to_file(path: Path, backend: str, python: str | None = None, **options: Any) -> Target:
    """Write the target that `probe` finds, named after the file, even after Ctrl-C. An earlier file is never torn."""
    real, interruption = Path(os.path.realpath(path)), None
    try:
        if real.exists() and not real.is_file():
            raise OSError(0, "it is not a regular file")
        with PendingFile(real.parent, real) as pending:  # first, so that a bad path costs no minutes
            try:
                target = probe(backend, python, name=path.stem, **options)
            except Interrupted as error:
                target, interruption = error.target, error
            if not target.allow and not target.deny:
                raise interruption or UsageError("the runs did not suffice to try any op; allow more")
            pending.file.write(to_toml(target, compact=True).encode())
            pending.finish()
            pending.publish(real)
    except OSError as error:
        raise UsageError(f"cannot write {printable(path)}: {error.strerror}") from None
    if interruption:
        raise interruption
    return target


def _tiers(ops: str | Iterable[str] | None, model: ModelProto | None, possible: list[str]) -> list[list[str]]:
    """The ops to try, with those that matter most in the first list."""
    core = load_target("core").allow or ()
    if model is not None:
        wanted = [
            {spelt(walk.op_of(node)) for node in walk.nodes(model)},
            core if ops is None else _chosen(ops, possible),
        ]
    elif ops is not None:
        wanted = [_chosen(ops, possible)]
    else:
        wanted = [{*core, *_COMMON.split()}, (), list(filter(schema_of, possible)), possible]
    tiers: list[list[str]] = []
    for tier in wanted:
        tiers.append([op for op in possible if op in tier and not any(op in earlier for earlier in tiers)])
    return tiers


def _chosen(ops: str | Iterable[str], possible: list[str]) -> list[str]:
    chosen = sorted(map(spelt, op_names(ops.split(",") if isinstance(ops, str) else ops)))
    if lacking := [op for op in chosen if op not in possible]:
        raise UsageError(f"there is no generator of nodes for {listed(lacking)}")
    return chosen
