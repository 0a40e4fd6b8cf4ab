"""Time the same rewrite, and a clean-up, beside onnxscript's rewriter, onnx-graphsurgeon and onnxsim.

    python benchmarks/speed.py [--nodes 10000,100000]

Each tool goes from a ModelProto to a ModelProto in a process of its own, with no verification and its imports done.
A figure is the least CPU time of up to five runs. A result that still has the op to be removed is an error.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import onnx
from synthetic import chain

Tool = Callable[[onnx.ModelProto], onnx.ModelProto]
MOST_SECONDS = 120


def lower(model: onnx.ModelProto) -> Any:
    import onnx_rewrite

    return onnx_rewrite.lower(model, deny=["ReduceL2"], verify=False).model


def simplify(model: onnx.ModelProto) -> Any:
    import onnx_rewrite

    return onnx_rewrite.lower(model, passes=["simplify"], verify=False).model


def onnxscript_rewriter(model: onnx.ModelProto) -> Any:
    from onnxscript import rewriter

    rule = rewriter.RewriteRule(
        lambda op, x, axes: op.ReduceL2(x, axes), lambda op, x, axes: op.Sqrt(op.ReduceSum(op.Mul(x, x), axes))
    )
    return rewriter.rewrite(model, [rule])


def graphsurgeon(model: onnx.ModelProto) -> Any:
    import onnx_graphsurgeon as gs

    graph = gs.import_onnx(model)
    for node in [node for node in graph.nodes if node.op == "ReduceL2"]:
        x, result = node.inputs[0], node.outputs[0]
        squares, total = gs.Variable(f"{result.name}/squares"), gs.Variable(f"{result.name}/total")
        node.op, node.inputs[0], node.outputs[0] = "ReduceSum", squares, total
        graph.nodes.append(gs.Node("Mul", inputs=[x, x], outputs=[squares]))
        graph.nodes.append(gs.Node("Sqrt", inputs=[total], outputs=[result]))
    return gs.export_onnx(graph.toposort())


def onnxsim(model: onnx.ModelProto) -> Any:
    import onnxsim

    return onnxsim.simplify(model)[0]


#: Each tool with the op that it is to remove.
JOBS: list[tuple[str, str, Tool]] = [
    ("ReduceL2", "onnx-rewrite", lower),
    ("ReduceL2", "onnxscript.rewriter", onnxscript_rewriter),
    ("ReduceL2", "onnx-graphsurgeon", graphsurgeon),
    ("Identity", "onnx-rewrite `simplify`", simplify),
    ("Identity", "onnxsim", onnxsim),
]


def timed(tool: Tool, removed: str, count: int) -> float:
    tool(chain(20))
    times: list[float] = []
    while len(times) < 5 and sum(times) < 5:
        model, start = chain(count), time.process_time()
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)  # the signal ends this process, also inside native code
        result = tool(model)
        times.append(time.process_time() - start)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if any(node.op_type == removed for node in result.graph.node):
            raise RuntimeError(f"{tool.__name__} left a {removed}")
    return min(times)


def cell(tool: Tool, removed: str, count: int) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return f"{pool.submit(timed, tool, removed, count).result():.2f} s"
        except BrokenProcessPool:
            return f"no result in {MOST_SECONDS} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", default="10000,100000", help="sizes of the graph, with commas between")
    counts = [int(count) for count in parser.parse_args().nodes.split(",")]
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    print("| Removes | Tool |", " | ".join(f"{count:,} nodes" for count in counts), "|")
    print("| --- " * (2 + len(counts)) + "|")
    for removed, name, tool in JOBS:
        print(f"| {removed} | {name} |", " | ".join(cell(tool, removed, count) for count in counts), "|", flush=True)


if __name__ == "__main__":
    main()
