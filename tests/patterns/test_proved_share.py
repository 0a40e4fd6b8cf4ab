"""The share of proved rules in the four families of benchmarks/proofs.py."""

import pytest

from benchmarks.proofs import family_of, has_formula
from onnx_rewrite.patterns import built_in_rules
from onnx_rewrite.rulecheck.proofs import prove

#: Every other rule of the families must be proved. benchmarks/proofs.py says why these are not.
NOT_PROVED = {
    "acosh", "activated_group_norm", "atan_by_series", "bit_cast", "bits_to_float", "elu_by_sigmoid", "erf_by_cubic",
    "erf_by_tanh", "exact_doubles_in_float32", "float_to_bits", "floats_in_float16", "fmod_by_halves",
    "floor_below_bound", "fmod_by_long_division",
    "global_lp_pool_scaled", "in_int32", "log_by_pow", "lp_norm_scaled", "lrn_scaled", "mask_by_filling",
    "mask_by_rows", "mean_variance_norm_scaled", "pow_by_squaring", "reduce_run_time_axes", "sin_by_series",
    "skip_group_norm", "softmax_guard_by_rows", "softplus_with_threshold", "via_int64",
}  # fmt: skip
RULES = [rule for rule in built_in_rules() if has_formula(rule) and family_of(rule) != "other"]
#: Only a guard against hangs: the prover counts cases, so its verdict does not depend on the machine.
SECONDS = 120


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule.name not in NOT_PROVED], ids=lambda rule: rule.name)
def test_it_is_proved(rule):
    proof = prove(rule, seconds=SECONDS)
    assert proof.status == "proved", proof.detail


def test_nine_in_ten_are_proved():
    assert NOT_PROVED.issubset(rule.name for rule in RULES)
    assert len(NOT_PROVED) <= len(RULES) / 10
