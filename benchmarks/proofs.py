"""The share of built-in rules that are proved, by the family of the op that each replaces, and why the rest are not.

python benchmarks/proofs.py [-v] [NAME ...]
"""

from __future__ import annotations

import argparse
import time

from onnx_rewrite.patterns import built_in_rules
from onnx_rewrite.rulecheck.proofs import Proof, prove
from onnx_rewrite.terms.rule import Decomposition, Rewrite, Rule

#: Every op of each family, whether or not the prover knows it. A non-standard op goes by its name alone.
FAMILIES = {
    "elementwise": """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr
        BitwiseXor Cast CastLike Ceil Clip Cos Cosh Div Equal Erf Exp Expm1 Floor Greater GreaterOrEqual IsInf IsNaN
        Less LessOrEqual Log Log1p Max Mean Min Mod Mul Neg Not Or Pow Reciprocal Round Sign Sin Sinh Sqrt Sub Sum Tan
        Where Xor Affine Scale ImageScaler _contrib_div_sqrt_dim""",
    "activation": """Celu Elu GeGLU Gelu HardSigmoid HardSwish Hardmax LeakyRelu LogSoftmax Mish PRelu Relu Selu Shrink
        Sigmoid Softmax Softplus Softsign SwiGLU Swish Tanh ThresholdedRelu BiasGelu FastGelu QuickGelu ScaledTanh
        ParametricSoftplus BiasSplitGelu""",
    "reduction": """ArgMax ArgMin CumProd CumSum GlobalAveragePool GlobalLpPool GlobalMaxPool LogCumSumExp ReduceL1
        ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare""",
    "normalization": """BatchNormalization GroupNormalization InstanceNormalization LRN LayerNormalization
        LpNormalization MeanVarianceNormalization RMSNormalization SimplifiedLayerNormalization SkipLayerNormalization
        SkipSimplifiedLayerNormalization LayerNorm _npx_layer_norm FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3
        GroupNorm SkipGroupNorm""",
}


def family_of(rule: Rule) -> str:
    """A rewrite goes by the op at the root of its pattern."""
    op = rule.pattern.root_ops[0] if isinstance(rule, Rewrite) else rule.ops[0]  # type: ignore[attr-defined]
    return next((family for family, ops in FAMILIES.items() if op.rpartition("::")[2] in ops.split()), "other")


def has_formula(rule: Rule) -> bool:
    return not (isinstance(rule, Decomposition) and rule.refusal)


def share(label: str, proofs: list[Proof]) -> str:
    proved = sum(proof.status == "proved" for proof in proofs)
    return f"{label:<18}{proved:>4} of {len(proofs):<4}{proved / max(len(proofs), 1):>5.0%}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these rules or families")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the proved rules too")
    parser.add_argument("--seconds", type=float, default=10, help="the limit for one rule")
    arguments = parser.parse_args()
    proofs: dict[str, list[Proof]] = {family: [] for family in [*FAMILIES, "other"]}
    times = []
    for rule in built_in_rules():
        family = family_of(rule)
        if has_formula(rule) and (not arguments.names or {rule.name, family} & set(arguments.names)):
            start = time.process_time()
            proofs[family].append(proof := prove(rule, seconds=arguments.seconds))
            times.append(time.process_time() - start)
            if arguments.verbose or proof.status == "refuted" or (proof.status != "proved" and family != "other"):
                print(f"{rule.name} ({family}, {times[-1]:.1f} s) {proof.status}: {proof.detail}", flush=True)
                if proof.counterexample:
                    print(proof.counterexample)
    print("", *(share(family, found) for family, found in proofs.items()), sep="\n")
    print(share("the four families", [proof for family in FAMILIES for proof in proofs[family]]))
    print(f"{sum(times):.0f} s of processor time; {sum(t < 1 for t in times)} of {len(times)} rules took under 1 s")
    return int(any(proof.status == "refuted" for found in proofs.values() for proof in found))


if __name__ == "__main__":
    raise SystemExit(main())
