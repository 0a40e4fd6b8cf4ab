"""Whether two models are the same: run both, whole and site by site, and say what the evidence shows."""

from onnx_rewrite.equivalence.given import Inputs
from onnx_rewrite.equivalence.results import Difference, Metrics, Verification
from onnx_rewrite.equivalence.sites import Site
from onnx_rewrite.equivalence.verifier import verify

__all__ = ["Difference", "Inputs", "Metrics", "Site", "Verification", "verify"]
