"""Every edit is a site, however long the routes before it."""

import pytest

import onnx_rewrite
from onnx_rewrite.passes.lower.sites import sites_of
from onnx_rewrite.passes.options import request_for
from onnx_rewrite.planning.plan import plan
from onnx_rewrite.storage import load
from tests.models import ops, parse, random

TOP_K = parse("(float[1, 8] x) => (float[1, 4] y, int64[1, 4] i) <int64[1] k = {4}> { y, i = TopK(x, k) }", 17)
LOOKUP = parse("(int64[1, 3] ids) => (float[1, 3, 1] y) <float[4, 1] table = {1, 2, 3, 4}> { y = Gather(table, ids) }")
#: With its fallback, this target would keep the TopK.
CORE_ML = onnx_rewrite.Target(extends="ort-coreml", fallback=False)


@pytest.mark.parametrize(("model", "target"), [(TOP_K, CORE_ML), (LOOKUP, "tensorrt-dla-orin")])
def test_a_long_route_is_verified(model, target):
    result = onnx_rewrite.lower(model, target, convert_io=True, passes="simplify")
    assert result.report.verification.status == "verified"


def test_no_edit_goes_without_a_site():
    planned = plan(load(TOP_K), request_for(TOP_K, CORE_ML))
    sites = list(sites_of(planned, TOP_K))
    assert len(sites) == len(planned.edits) > 1
    for site in sites:
        before, after = site.models()
        assert before.graph.input == after.graph.input


@pytest.mark.parametrize(("steps", "is_kept"), [(4, False), (40, True)])
def test_a_route_of_hundreds_of_nodes_is_worse_than_a_fallback(steps, is_kept):
    text = f"(float[{steps},1,4] x) => (float[{steps},1,1,4] y) {{ y = LSTM<hidden_size = 4>(x, w, w) }}"
    target = onnx_rewrite.Target(deny=["LSTM", "Loop", "Scan"], fallback=True)
    assert ("LSTM" in ops(onnx_rewrite.lower(parse(text, w=random(1, 16, 4)), target).model)) == is_kept
