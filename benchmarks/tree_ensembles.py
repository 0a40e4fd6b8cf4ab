"""Trains tree ensembles, exports them and lowers them to `core`. Prints the table of docs/classical-ml.md.

pip install scikit-learn skl2onnx onnxmltools xgboost lightgbm
python benchmarks/tree_ensembles.py
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

import onnx_rewrite
from onnx_rewrite.backends.onnxruntime import session


def exports(x: Any, y: Any) -> Iterator[tuple[str, onnx.ModelProto]]:
    import onnxmltools
    from lightgbm import LGBMClassifier
    from onnxmltools.convert.common.data_types import FloatTensorType
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier
    from xgboost import XGBClassifier

    types = [("X", FloatTensorType([None, x.shape[1]]))]
    for rounds in (100, 400):
        boosted = XGBClassifier(n_estimators=rounds, learning_rate=0.03, n_jobs=1).fit(x, y)
        yield f"XGBoost, {5 * rounds:,} trees", onnxmltools.convert_xgboost(boosted, initial_types=types)
    light = LGBMClassifier(n_jobs=1, verbose=-1).fit(x, y)
    yield "LightGBM, 500 trees", onnxmltools.convert_lightgbm(light, initial_types=types, zipmap=False)
    forest = RandomForestClassifier(300, random_state=0).fit(x, y)
    yield "random forest, 300 trees", to_onnx(forest, x[:1], options={"zipmap": False})


def timed(model: onnx.ModelProto, x: Any) -> tuple[list[Any], float]:
    run = session(model)
    start = time.process_time()
    return run({"X": x}), time.process_time() - start


def main() -> None:
    from sklearn.datasets import make_classification

    x, y = make_classification(2500, 20, n_informative=10, n_classes=5, flip_y=0.1, random_state=0)
    x = np.where(np.random.default_rng(0).random(x.shape) < 0.1, np.nan, x).astype(np.float32)
    for name, model in exports(x[:1500], y[:1500]):
        result = onnx_rewrite.lower(model, "core").model
        (want, before), (got, after) = timed(model, x[1500:]), timed(result, x[1500:])
        sizes = f"{model.ByteSize() / 1e6:.1f} MB | {result.ByteSize() / 1e6:.1f} MB | {len(result.graph.node)}"
        errors = f"{(got[0] != want[0]).sum()} | {np.abs(got[1] - want[1]).max():.0e}"
        print(f"| {name} | {sizes} | {errors} | x{after / before:.0f} |", flush=True)


if __name__ == "__main__":
    main()
