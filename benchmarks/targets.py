"""Lower every model in a folder to every built-in target, and print what is lowered, split or blocked.

    python benchmarks/targets.py FOLDER [--models a,b] [--targets core,rknn-2.3] [--verify]

Where NAME.inputs.npz stands beside NAME.onnx, its arrays fix the input shapes, bound the values, and are what
--verify runs on.
A model that is refused is given to `split`, and if that fails too, tried again with `convert_io`.
A lowered cell has the growth in nodes and in estimated work, and a split
one the share of the nodes that are on the device.
The exit status is 1 if a run crashed, ran out of time or gave a wrong model.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import re
import sys
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import onnx_rewrite
from onnx_rewrite.targets import built_in_targets, load_target

FAULTS = ("wrong", "crash", "timeout")
STATES = ("lowered", "split", "blocked", *FAULTS)


class Outcome(NamedTuple):
    state: str
    #: The kinds of node that are blocked, or the message of a fault.
    details: tuple[str, ...] = ()
    figures: str = ""
    #: The status of its verification.
    evidence: str = ""


def attempt(model: Path, target: str, verify: bool) -> Outcome:
    try:
        samples = model.with_suffix(".inputs.npz")
        inputs = dict(np.load(samples)) if samples.exists() else None
        shapes = {name: list(array.shape) for name, array in (inputs or {}).items()}
        options = {"target": target, "input_shapes": shapes, "verify": verify, "inputs": inputs}
        if (outcome := lowered_or_split(model, **options)).state == "blocked":
            with contextlib.suppress(onnx_rewrite.LoweringError):
                outcome = lowered(model, **options, convert_io=True)._replace(details=outcome.details)
        return outcome
    except onnx_rewrite.VerificationError as error:
        return Outcome("wrong", (str(error),))
    except Exception as error:
        return Outcome("crash", (f"{type(error).__name__}: {error}",))


def evidence(*verifications: Any) -> str:
    """The status of the first that is less than verified, with its reason."""
    found = [each for each in verifications if each is not None]
    weak = [f"{each.status} ({each.notes[0] if each.notes else ''})" for each in found if each.status != "verified"]
    return weak[0] if weak else "verified" if found else ""


def lowered(model: Path, **options: Any) -> Outcome:
    report = onnx_rewrite.lower(model, **options).report
    figures = ""
    if report.growth is not None:
        before, after = report.growth.before, report.growth.after
        figures = f" x{after.nodes / before.nodes:.1f}, x{after.work / (before.work or 1):.1f}"
    return Outcome("lowered", (), figures, evidence(report.verification))


def lowered_or_split(model: Path, **options: Any) -> Outcome:
    try:
        return lowered(model, **options)
    except onnx_rewrite.LoweringError as error:
        kinds = tuple(sorted({kind_of(blocker.refused) for blocker in error.blockers}))
    try:
        report = onnx_rewrite.split(model, **options).report
    except onnx_rewrite.LoweringError:
        return Outcome("blocked", kinds)
    share = len(report.ops["device"]) / sum(map(len, report.ops.values()))
    return Outcome(
        "split", kinds, f" {share:.0%}", evidence(report.verification, report.lowering and report.lowering.verification)
    )


def kind_of(refused: str) -> str:
    """A refusal without its note and the values that differ from node to node."""
    return re.sub(r"=\[.*?\]|(?<=the constant) [^,]+", "", refused.partition(" (")[0])


def _send_attempt(pipe: Connection, model: Path, target: str, verify: bool) -> None:
    pipe.send(attempt(model, target, verify))


def isolated_attempt(model: Path, target: str, verify: bool, seconds: float) -> Outcome:
    """In a process of its own, so that a crash or a hang costs one cell."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.Process(target=_send_attempt, args=(sender, model, target, verify))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(seconds) else Outcome("timeout", (f"over {seconds:g} s",))
    except EOFError:
        return Outcome("crash", ("the process died",))
    finally:
        process.kill()
        process.join()


def print_report(outcomes: dict[tuple[str, str], Outcome], most: int) -> None:
    targets, models = (list(dict.fromkeys(names)) for names in zip(*outcomes))
    print("| Target |", " | ".join(models), "| Lowered |")
    print("| --- " * (len(models) + 2) + "|")
    for target in targets:
        states = [outcomes[target, model].state for model in models]
        cells = (state + outcomes[target, model].figures for state, model in zip(states, models))
        print(f"| {target} |", " | ".join(cells), f"| {states.count('lowered')}/{len(models)} |")
    totals = Counter(outcome.state for outcome in outcomes.values())
    print("\n" + ", ".join(f"{totals[state]} {state}" for state in STATES))
    for status, count in Counter(outcome.evidence for outcome in outcomes.values() if outcome.evidence).most_common():
        print(count, status)
    blockers = Counter(kind for outcome in outcomes.values() if outcome.state not in FAULTS for kind in outcome.details)
    if blockers:
        print("\n| Cells | Commonest blockers |\n| --- | --- |")
        for kind, count in blockers.most_common(most):
            print(f"| {count} | {kind} |")
    for (target, model), outcome in outcomes.items():
        if outcome.state in FAULTS:
            print(f"\n{model} to {target}, {outcome.state}: {' '.join(outcome.details[0].split())[:300]}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", help="names without .onnx, with commas between (default: all)")
    parser.add_argument("--targets", help="built-in names or files, with commas between (default: all built-in)")
    parser.add_argument("--verify", action="store_true", help="run both models; only this can find a wrong one")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help="for each cell (default: 300)")
    parser.add_argument("--blockers", type=int, default=20, metavar="N", help="how many to list (default: 20)")
    arguments = parser.parse_args()

    found = {path.stem: path for path in sorted(arguments.folder.glob("*.onnx"))}
    models = arguments.models.split(",") if arguments.models else list(found)
    if not models or not found.keys() >= set(models):
        parser.error(f"{arguments.folder} has these models: {', '.join(found) or 'none'}")
    targets = arguments.targets.split(",") if arguments.targets else list(built_in_targets())
    try:
        for target in targets:
            load_target(target)
    except onnx_rewrite.Error as error:
        parser.error(str(error))

    outcomes = {}
    for target in targets:
        for model in models:
            outcomes[target, model] = isolated_attempt(found[model], target, arguments.verify, arguments.timeout)
            print(f"{model} to {target}: {outcomes[target, model].state}", file=sys.stderr)
    print_report(outcomes, arguments.blockers)
    if not arguments.verify:
        print("\nNo result was verified; --verify does that.")
    return int(any(outcome.state in FAULTS for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
