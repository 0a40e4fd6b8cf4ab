"""Measure the peak memory of lowering large files, beside loading and saving them with other tools. Linux only.

    python benchmarks/memory.py

It needs 7 GiB in the temporary folder, and 12 GiB of memory for the other tools.
"""

from __future__ import annotations

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

#: A block's weights take 64 MiB at this width.
WIDTH = 4096
MODELS = {"1.5 GiB in one file": (24, False), "3 GiB in external data": (48, True)}
_SAVE = "onnx.save(model, result, save_as_external_data=external)"
SCRIPTS = {
    "onnx-rewrite": "import onnx_rewrite; onnx_rewrite.lower(source, deny=['ReduceL2'], verify=False).save(result)",
    "`onnx.load`, `onnx.save`": f"import onnx; model = onnx.load(source); {_SAVE}",
    "onnx-graphsurgeon": "import onnx, onnx_graphsurgeon as gs; "
    f"model = gs.export_onnx(gs.import_onnx(onnx.load(source))); {_SAVE}",
    "onnxscript (`onnx_ir`)": "import onnx_ir as ir; "
    "ir.save(ir.load(source), result, external_data='result.data' if external else None)",
}


def build(path: Path, blocks: int, external: bool) -> None:
    import onnx
    from synthetic import BLOCK_NODES, chain

    onnx.save(chain(blocks * BLOCK_NODES, WIDTH, own_weights=True), path, save_as_external_data=external)


def measured(script: str, source: Path, external: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        names = f"source, result, external = {str(source)!r}, {folder + '/result.onnx'!r}, {external}"
        _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-c", f"{names}; {script}"]).pid, 0)
    return "failed" if status else f"{usage.ru_maxrss / 1024:,.0f} MiB, {usage.ru_utime + usage.ru_stime:.1f} s"


def main() -> None:
    columns = []
    for blocks, external in MODELS.values():
        with tempfile.TemporaryDirectory() as folder:
            # A child's peak starts from its parent's, so this process never holds a model.
            builder = multiprocessing.Process(target=build, args=(source := Path(folder, "m.onnx"), blocks, external))
            builder.start()
            builder.join()
            columns.append([measured(script, source, external) for script in SCRIPTS.values()])
    print("| Tool |", " | ".join(MODELS), "|\n" + "| --- " * (1 + len(MODELS)) + "|")
    for row in zip(SCRIPTS, *columns):
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
