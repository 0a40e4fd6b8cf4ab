"""The ops that prepare features for a model."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_rewrite import Term, decomposes, op, refuses, require
from onnx_rewrite.dsl import FLOAT32, FLOAT64, INT64, NotApplicable, cast, constant, is_float, same_size
from onnx_rewrite.patterns.helpers.indices import joined, padded
from onnx_rewrite.patterns.helpers.shapes import is_static, part, reshape
from onnx_rewrite.patterns.ml._scores import rows_of

_TEXT = "it works on text; turn that into numbers before the model, and back after it"

no_categories = refuses("ai.onnx.ml::CategoryMapper", _TEXT)
no_maps = refuses(
    ["ai.onnx.ml::DictVectorizer", "ai.onnx.ml::CastMap"], "it reads a map; make a tensor of that before the model"
)
no_zip_map = refuses(
    "ai.onnx.ml::ZipMap", "it gives maps; where they are an output, --convert-io gives the tensor of scores instead"
)


def _per_feature(x: Term, values: Any, what: str) -> Term:
    """One value for all features, or one for each."""
    require(x.rank in (1, 2) or len(values) == 1, "its input must be a vector or a matrix")
    fits = len(values) == 1 or (len(values) > 1 and (not is_static(x.shape[-1]) or x.shape[-1] == len(values)))
    require(fits, f"its {what} must have one value, or one for each feature")
    return constant(values if len(values) > 1 else values[0], x.dtype)


@decomposes("ai.onnx.ml::Scaler")
def scaler(x: Term, *, offset: Any, scale: Any) -> Term:
    """(x - offset) · scale"""
    x = x if x.dtype == FLOAT64 else cast(x, FLOAT32)
    return cast((x - _per_feature(x, offset, "offset")) * _per_feature(x, scale, "scale"), FLOAT32)


@decomposes("ai.onnx.ml::Normalizer")
def normalizer(x: Term, *, norm: str = "MAX") -> Term:
    """Each row over its largest element, or its L1 or L2 norm, unless that is 0"""
    reductions = {"MAX": op.ReduceMax, "L1": op.ReduceL1, "L2": op.ReduceL2}
    require(norm in reductions, "its norm is unknown")
    require(x.rank in (1, 2), "its input must be a vector or a matrix")
    size = reductions[norm](x := cast(x, FLOAT32), [-1])
    return x / op.Where(size == 0, 1, size)


@decomposes("ai.onnx.ml::Binarizer")
def binarizer(x: Term, *, threshold: float = 0.0) -> Term:
    """1 where x > threshold, else 0"""
    return cast((x if is_float(x.dtype) else cast(x, FLOAT32)) > threshold, x.dtype)


@decomposes("ai.onnx.ml::Imputer")
def imputer(
    x: Term, *, imputed_value_floats: Any = (), replaced_value_float: float = 0.0, imputed_value_int64s: Any = (),
    replaced_value_int64: int = 0,
) -> Term:  # fmt: skip
    """The imputed value where x is the replaced one, which may be NaN"""
    old = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    new = _per_feature(x, imputed_value_floats if is_float(x.dtype) else imputed_value_int64s, "imputed values")
    return op.Where(op.IsNaN(x) if math.isnan(old) else x == old, new, x)


@decomposes("ai.onnx.ml::OneHotEncoder")
def one_hot_encoder(x: Term, *, cats_int64s: Any = (), cats_strings: Any = (), zeros: int = 1) -> Term:
    """Whether x, cut to a whole number, equals each category. An unknown one gives zeros, and never an error."""
    require(not x.dtype.hasobject and not cats_strings, _TEXT)
    require(0 < len(cats_int64s) == len(set(cats_int64s)), "it must have categories, and each only once")
    return cast(op.Unsqueeze(cast(x, INT64), [-1]) == cats_int64s, FLOAT32)


@decomposes("ai.onnx.ml::LabelEncoder")
def label_encoder(x: Term, *, default_int64: int = -1, default_float: float = -0.0, **given: Any) -> Term:
    """Gather from the default and the values, at the sum of (x = key) · the key's place"""
    lists = {"tensor": None, "int64s": INT64, "floats": FLOAT32}
    keys, values = (
        next(
            (np.asarray(given[key], lists[kind]).ravel() for kind in lists if (key := f"{side}_{kind}") in given), None
        )
        for side in ("keys", "values")
    )
    if keys is None or values is None or keys.dtype.hasobject or values.dtype.hasobject:
        raise NotApplicable(_TEXT)
    require(0 < len(keys) == len(values) == len(np.unique(keys)), "it must have one value for each key")
    require("keys_tensor" in given or not np.isnan(keys).any(), "whether its NaN key matches depends on its version")
    default = np.ravel(given.get("default_tensor", default_float if is_float(values.dtype) else default_int64))
    require(len(default) == 1, "it must have one default")
    matches = op.Unsqueeze(x, [-1]) == keys
    place = op.ReduceSum(cast(matches, np.int32) * np.arange(1, len(keys) + 1), [-1], keepdims=0)
    for index in np.flatnonzero(np.isnan(keys)):
        place = op.Where(op.IsNaN(x), index + 1, place)
    return op.Gather(constant(np.r_[default.astype(values.dtype), values]), place)


@decomposes("ai.onnx.ml::ArrayFeatureExtractor")
def array_feature_extractor(x: Term, indices: Term) -> Term:
    """Gather on the last axis, with the indices as a vector. A vector gives one row."""
    picked = op.Gather(x, indices if indices.rank == 1 else op.Reshape(indices, [-1]), axis=x.rank - 1)
    return picked if x.rank > 1 else op.Unsqueeze(picked, [0])


@decomposes("ai.onnx.ml::FeatureVectorizer")
def feature_vectorizer(*xs: Term, inputdimensions: Any) -> Term:
    """The inputs side by side, each cut or padded with zeros to its stated width"""
    require(len(xs) == len(inputdimensions), "it must have a width for each input")

    def fitted(x: Term, width: int) -> Term:
        rows = rows_of(x if x.rank <= 2 else reshape(x, [x.shape[0], math.prod(x.shape[1:])]))
        if not is_static(own := rows.shape[1]) or own < width:
            rows = padded(rows, {1: (0, width - own if is_static(own) else width)})
        return rows if same_size(rows.shape[1], width) else part(rows, 1, 0, width)

    return joined(list(map(fitted, xs, inputdimensions)), 1)
