"""Times `onnx-rewrite lint` beside ONNX's checker and Polygraphy's linter, as whole processes. Needs a Unix.

python benchmarks/lint_speed.py                      on a made-up model of 100 MB and 500 nodes
python benchmarks/lint_speed.py MODELS --target core  on each .onnx file in a folder
"""

from __future__ import annotations

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

#: Polygraphy runs the model, and must not fetch packages to do so.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1", "POLYGRAPHY_AUTOINSTALL_DEPS": "0"}


def made_up(path: Path, layers: int = 125, width: int = 448) -> Path:
    steps = "m{0} = MatMul(v{0}, w{0}) r{0} = Relu(m{0}) a{0} = Add(r{0}, v{0}) v{1} = LayerNormalization(a{0}, gain)"
    body = " ".join(steps.format(layer, layer + 1) for layer in range(layers))
    signature = f"(float[n, {width}] v0) => (float[n, {width}] v{layers})"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> net {signature} {{ {body} }}')
    random = np.random.default_rng(0)
    for name, shape in [("gain", [width]), *((f"w{layer}", [width, width]) for layer in range(layers))]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, np.float32), name))
    onnx.save(model, path)
    return path


def cpu_seconds(command: Sequence[str]) -> float:
    """NaN for a run that ends in neither a pass nor a finding."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, capture_output=True, env=os.environ | _ENVIRONMENT)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    spent = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return spent if done.returncode in (0, 1) and b"Traceback" not in done.stderr else float("nan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--target", help="also time lint with this target")
    parser.add_argument("--runs", type=int, default=5, help="the least of this many counts")
    arguments = parser.parse_args()
    tools = {"lint": ["onnx-rewrite", "lint", "--isolated"]}
    if arguments.target:
        tools[f"lint --target {arguments.target}"] = [*tools["lint"], "--target", arguments.target]
    tools["onnx.checker"] = [sys.executable, "-c", "import onnx, sys; onnx.checker.check_model(sys.argv[1])"]
    if shutil.which("polygraphy"):
        tools["polygraphy check lint"] = ["polygraphy", "check", "lint"]
    print(f"| Model | MB | {' | '.join(tools)} |\n|{' --- |' * (len(tools) + 2)}")
    with tempfile.TemporaryDirectory() as scratch:
        for path in (
            sorted(arguments.folder.glob("*.onnx")) if arguments.folder else [made_up(Path(scratch, "made-up"))]
        ):
            # The tools take turns, so that a change in the machine's load meets them all.
            rounds = [[cpu_seconds([*tool, str(path)]) for tool in tools.values()] for _ in range(arguments.runs)]
            cells = " | ".join(f"{seconds:.2f}" for seconds in np.min(rounds, axis=0))
            print(f"| {path.stem} | {path.stat().st_size / 1e6:.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
