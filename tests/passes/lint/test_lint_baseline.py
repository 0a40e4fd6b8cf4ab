"""Living with old findings: the baseline, and ignoring by node."""

import json
import shutil
from pathlib import Path

import pytest

from tests.passes.lint.test_lint_command import POINTER, save, snapshot
from tests.passes.lint.test_lint_command import cli as cli

LINT = "lint m.onnx --deny Neg,Softsign --baseline known.json"
#: Format 1, as it is written. It must always open.
STORED = """{
  "format": 1,
  "models": {
    "m.onnx": {
      "T001 error Neg": [
        "a",
        "b"
      ]
    }
  }
}
"""


def chain(*nodes, path="m.onnx"):
    """Each node is `name:Op`."""
    pairs = [node.split(":") for node in nodes]
    body = " ".join(f'["{name}"] v{i + 1} = {op}(v{i})' for i, (name, op) in enumerate(pairs))
    save(path, f"(float[2] v0) => (float[2] v{len(nodes)}) {{ {body} }}")


def nodes(cli, line):
    return [finding["node"] for finding in json.loads(cli(f"{line} --format json")[1])]


@pytest.mark.parametrize(
    ("now", "new"),
    [
        ("a:Neg b:Neg", []),
        ("renamed:Neg r:Relu too:Neg", []),
        ("a:Neg c:Neg b:Neg", ["c"]),
        ("a:Neg c:Neg d:Neg", ["c", "d"]),
        ("a:Neg b:Softsign", ["b"]),
    ],
)
def test_only_new_findings_fail(cli, now, new):
    chain("b:Neg", "a:Neg")
    assert cli(f"{LINT} --update-baseline")[0] == 0 and Path("known.json").read_bytes() == STORED.encode()
    chain(*now.split())
    assert (cli(LINT)[0], nodes(cli, LINT)) == (bool(new), new)


def test_a_warning_that_became_an_error_is_new(cli):
    chain("a:Neg")
    Path("known.json").write_text(STORED.replace("error", "warning"))
    assert nodes(cli, LINT) == ["a"]


def test_the_summary_counts_accepted_and_gone_findings(cli):
    chain("a:Neg")
    Path("known.json").write_text(STORED)
    out = cli(LINT)[1]
    assert "accepts 1 finding" in out and "would drop 1 finding" in out and "No new findings" in out
    assert "drop" not in cli(f"{LINT} --select S")[1]


def test_no_next_step_is_sought_for_an_accepted_blocker(cli, monkeypatch):
    monkeypatch.setattr("onnx_rewrite.passes.lower.dry_run.hints_for", lambda plan: 1 / 0)
    chain("a:Unheard")
    assert cli(f"{LINT} --target core --update-baseline")[0] == 0 and "T002" in Path("known.json").read_text()


def test_a_fix_leaves_an_accepted_model_alone(cli):
    chain("a:Neg", "b:Neg")
    Path("known.json").write_text(STORED)
    files = snapshot()
    assert (cli(f"{LINT} --fix")[0], snapshot()) == (0, files)


def test_it_holds_from_any_folder_and_any_clone(cli, monkeypatch):
    chain("a:Neg", path="one/nets/e\u0301.onnx")
    Path("one/onnx-rewrite.toml").write_text('deny = "Neg"\nbaseline = "known.json"')
    assert cli("lint one --update-baseline")[0] == 0
    shutil.move("one", "two")
    Path("two/nets/e\u0301.onnx").rename("two/nets/\xe9.onnx")
    text = Path("two/known.json").read_text().replace("nets/", "nets\\\\").replace("\n", "\r\n")
    Path("two/known.json").write_bytes(text.encode("utf-16"))
    monkeypatch.chdir("two/nets")
    assert cli("lint .")[0] == 0


def test_an_update_changes_only_what_was_checked(cli):
    def models():
        return json.loads(Path("known.json").read_text())["models"]

    for name in ("m", "other", "pointer", "deleted"):
        chain("a:Neg", path=f"{name}.onnx")
    update = "--deny Neg --baseline known.json --update-baseline"
    cli(f"lint . {update}")
    before = models()
    Path("deleted.onnx").unlink()
    Path("pointer.onnx").write_text(POINTER)
    assert cli(f"lint m.onnx --select G {update}")[0] == 0 and models() == before
    chain("a:Relu")
    assert cli(f"lint . {update}")[0] == 2
    assert models() == {name: before[name] for name in ("other.onnx", "pointer.onnx")}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": 2, "anything": 1}', "up to format 1, not 2; upgrade it"),
        ('{"format": "1", "models": {}}', "format: expected a whole number"),
        ('{\n<<<<<<< HEAD\n"format": 1}', "line 2"),
        ("[]", "it is no baseline"),
        ('{"format": 1}', 'a table of "models"'),
        ('{"format": 1, "models": {"m.onnx": {"T001 error Neg": 2}}}', "m.onnx: T001 error Neg: expected a list"),
    ],
)
def test_a_bad_baseline_is_explained_and_kept(cli, content, cause):
    Path("known.json").write_text(content)
    for line in (LINT, f"{LINT} --update-baseline"):
        status, out, err = cli(line)
        assert (status, out, Path("known.json").read_text()) == (2, "", content)
        assert err.startswith("error: known.json: ") and cause in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINT, "write it with --update-baseline"),
        ("lint m.onnx --update-baseline", "needs --baseline"),
        ("lint m.onnx --baseline m.onnx --update-baseline", "not valid JSON"),
        ("lint m.onnx --baseline no/such.json --update-baseline", "cannot write"),
        ("lint m.onnx --ignore-node onnx::Neg_1", "after the last colon"),
    ],
)
def test_bad_usage_changes_nothing(cli, line, cause):
    files = snapshot()
    status, _, err = cli(line)
    assert (status, snapshot()) == (2, files) and cause in err


def test_ignoring_by_node(cli):
    chain("/head/a[0]:Neg", "/head/b:Softsign", "/body/c:Neg", "input.1:Neg")
    line = "lint m.onnx --deny Neg,Softsign"
    assert nodes(cli, f"{line} --ignore-node '/head/*'") == ["/body/c", "input.1"]
    assert nodes(cli, f"{line} --ignore-node '/head/a[0]:T' --ignore-node '*:G,S' --ignore-node c")[0] == "/head/b"
    Path("onnx-rewrite.toml").write_text('[ignore-nodes]\n"/head/*" = ["refused-node"]\ninput.1 = "ALL"')
    assert nodes(cli, f"{line} --ignore-node '/head/*:G'") == ["/body/c"]


def test_a_node_pattern_spares_findings_about_the_whole_model(cli):
    assert nodes(cli, "lint m.onnx --opset 13 --ignore-node '*'") == [""]
