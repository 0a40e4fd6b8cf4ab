"""Look for steps that are worse than linear: time each job on each kind of graph at two sizes.

    python benchmarks/growth.py [--nodes 2000]

The larger graph has ten times the nodes. The exit status is 1 if a job takes more than twenty times as long on it.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import onnx
from synthetic import branches, chain, fan

import onnx_rewrite
from onnx_rewrite import op, rewrites

STEP, MOST_GROWTH = 10, 20


def scaled_tanh_rule(factor: float) -> Any:
    """A pattern on ops that the graphs have, so that it is tried; it never matches."""

    @rewrites(lambda x: op.Tanh(x * factor))
    def scaled_tanh(x: Any) -> Any:
        return 2 * op.Sigmoid(2 * factor * x) - 1

    return scaled_tanh


RULES = [scaled_tanh_rule(factor) for factor in range(2, 102)]
JOBS: dict[str, Callable[[onnx.ModelProto], object]] = {
    "lower": lambda model: onnx_rewrite.lower(model, deny=["ReduceL2"], verify=False),
    "lower, 1 rule": lambda model: onnx_rewrite.lower(model, deny=["ReduceL2"], rules=RULES[:1], verify=False),
    "lower, 100 rules": lambda model: onnx_rewrite.lower(model, deny=["ReduceL2"], rules=RULES, verify=False),
    "simplify": lambda model: onnx_rewrite.lower(model, passes=["simplify"], verify=False),
    "lint": lambda model: onnx_rewrite.lint(model, deny=["ReduceL2"]),
}


def seconds(job: Callable[[onnx.ModelProto], object], model: onnx.ModelProto) -> float:
    start = time.process_time()
    job(model)
    return time.process_time() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=2000, help="in the smaller graph (default: 2000)")
    count = parser.parse_args().nodes
    print(f"| Graph | Job | {count:,} nodes | {STEP * count:,} nodes | Growth |\n" + "| --- " * 5 + "|")
    worst = 0.0
    for build in (chain, fan, branches):
        small, large = build(count), build(STEP * count)
        for name, job in JOBS.items():
            first, second = min(seconds(job, small) for _ in range(2)), seconds(job, large)
            print(f"| {build.__name__} | {name} | {first:.2f} s | {second:.2f} s | {second / first:.0f}x |", flush=True)
            worst = max(worst, second / first)
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
