"""Rules of the `fuse` pass: nodes that do the same to one value, as one node and a Split."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_rewrite import Term, op, require, rewrites
from onnx_rewrite.dsl import Array, require_storable, require_unquantized
from onnx_rewrite.patterns.helpers.shapes import sliced_range


def _pairs(terms: Sequence[Term]) -> list[tuple[Term, Term]]:
    return list(zip(terms[::2], terms[1::2], strict=True))


def _side_by_side(parts: Sequence[Term]) -> Array:
    require(all(part.constant and part.rank for part in parts), "a weight is not constant")
    require(len({part.shape[:-1] for part in parts}) == 1, "the weights differ in shape")
    require_storable([*parts[0].shape[:-1], sum(part.shape[-1] for part in parts)], "weights")
    return np.concatenate([part.value for part in parts], axis=-1)


def _product(x: Term, weights: Sequence[Term]) -> Term:
    require_unquantized()  # the merged results would have to share one scale
    require(all(w.rank == 2 and w.type.count for w in weights), "a weight is no matrix")
    return x @ _side_by_side(weights)


def _columns(y: Term, weights: Sequence[Term]) -> Any:
    return op.Split(y, [w.shape[1] for w in weights], axis=-1, outputs=len(weights))


@rewrites(lambda x, *layers: [x @ w + b for w, b in _pairs(layers)])
def merge_linear_layers(x: Term, *layers: Term) -> Any:
    """Split(x @ [w₁ w₂ …] + [b₁ b₂ …]), as for the queries, keys and values of attention"""
    require(len(layers) >= 4, "it has no sibling")
    weights, biases = layers[::2], layers[1::2]
    require(all(b.shape[-1:] == w.shape[-1:] for w, b in _pairs(layers)), "a bias is not one number a column")
    return _columns(_product(x, weights) + _side_by_side(biases), weights)


@rewrites(lambda x, *weights: [x @ w for w in weights])
def merge_products(x: Term, *weights: Term) -> Any:
    """Split(x @ [w₁ w₂ w₃ …])"""
    require(len(weights) >= 3, "it would save no node")
    return _columns(_product(x, weights), weights)


@rewrites(lambda x, *bounds, axes, steps=None: [op.Slice(x, a, b, axes, steps) for a, b in _pairs(bounds)])
def slices_as_split(x: Term, *bounds: Term, axes: Term, steps: Term | None = None) -> Any:
    """One Split, where the Slices take each element of an axis once."""
    require(len(bounds) >= 4, "it has no sibling")
    (axis, *_), spans = zip(*(sliced_range(x, start, end, axes, steps) for start, end in _pairs(bounds)))
    ordered = sorted(spans, key=lambda span: span.start)
    is_tiled = all(a.stop == b.start for a, b in itertools.pairwise(ordered))
    require(is_tiled and all(spans) and sum(map(len, spans)) == x.shape[axis], "they overlap, or leave a gap")
    parts = op.Split(x, list(map(len, ordered)), axis=axis, outputs=len(spans))
    return [parts[ordered.index(span)] for span in spans]
