from collections import Counter
from pathlib import Path

import pytest

from onnx_rewrite.passes.rules.catalogue import reference
from onnx_rewrite.passes.rules.check import check_rule
from onnx_rewrite.patterns import built_in_rules

RULES = [rule for rule in built_in_rules() if not getattr(rule, "refusal", None)]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_rule(rule, deep):
    check_rule(rule, deep=deep, prove=deep)


def test_names_are_unique():
    assert [name for name, count in Counter(rule.name for rule in built_in_rules()).items() if count > 1] == []


def test_every_rule_states_its_formula():
    assert [rule.name for rule in RULES if not rule.formula] == []


def test_no_rule_assumes_a_domain():
    assert [rule.name for rule in RULES if rule.domain] == []


def test_the_reference_is_current():
    page = (Path(__file__).parents[2] / "docs/rules.md").read_text(encoding="utf-8")
    assert page == reference() + "\n", "run: onnx-rewrite rules list --markdown > docs/rules.md"
