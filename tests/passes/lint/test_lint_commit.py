"""`--pre-commit` in real git repositories: which models a commit affects, and what it must hold."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.passes.lint.test_lint_command import cli as cli
from tests.passes.lint.test_lint_command import codes, save

RULES = "from onnx_rewrite import decomposes\nimport helper\n@decomposes('Neg')\ndef neg(x):\n    return x * -1\n"
FILES = {
    "onnx-rewrite.toml": 'exclude = "m.onnx"\ntarget = "npu.toml"\nrules = "rules.py"\nbaseline = "known.json"\n',
    "npu.toml": 'extends = "targets/base.toml"\n',
    "targets/base.toml": 'deny = "Erf"\n',
    "rules.py": RULES,
    "helper.py": "",
    "known.json": '{"format": 1, "models": {}}',
    ".pre-commit-config.yaml": "",
    "nets/notes.txt": "",
}


def git(line):
    subprocess.run(["git", *line.split()], check=True, capture_output=True)


@pytest.fixture
def hook(cli, monkeypatch):
    """A repository with one good model in two files. Calling it stages all, and gives the hook's status and text."""
    for key in [key for key in os.environ if key.startswith(("GIT_", "PRE_COMMIT"))]:
        monkeypatch.delenv(key)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for key in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.setenv(f"GIT_{key}", "test")
    save("nets/big.onnx", save_as_external_data=True, location="w\xe9ights [1]")
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    for line in ("init", "add .", "commit -m start"):
        git(line)

    def run(words="", add="add -A"):
        git(add)
        status, out, err = cli(f"lint --pre-commit {words}")
        return status, out + err

    return run


@pytest.mark.parametrize("name", [*FILES, "nets/w\xe9ights [1]", "nets/.onnx-rewrite.toml"])
def test_a_model_is_linted_when_a_file_that_it_needs_changes(hook, name):
    with Path(name).open("a") as file:
        file.write("\n")
    assert hook() == (0, f"No findings in {'0 models' if 'notes' in name else '1 model'}.\n")


@pytest.mark.parametrize("name", ["nets/w\xe9ights [1]", "npu.toml", "targets/base.toml", "rules.py", "known.json"])
@pytest.mark.parametrize("how", ["deleted", "moved", "untracked"])
def test_a_commit_that_loses_a_needed_file_fails(hook, name, how):
    if how == "untracked":
        subprocess.run(["git", "--literal-pathspecs", "rm", "-q", "--cached", name], check=True)
    else:
        Path(name).rename("elsewhere" if how == "moved" else ".git/elsewhere")
    status, said = hook(add="status" if how == "untracked" else "add -A")
    assert status and Path(name).name in said


def test_deleted_settings_no_longer_exclude(hook):
    Path("onnx-rewrite.toml").unlink()
    assert hook() == (0, "No findings in 2 models.\n")


def test_data_that_git_ignores_is_not_in_the_commit(hook, cli):
    Path(".gitignore").write_text("*.data")
    save("new.onnx", save_as_external_data=True, location="new.data")
    status, said = hook("new.onnx")
    assert status == 1 and "G003 its weights are in new.data, which is not in the commit" in said
    assert hook("new.onnx --update-baseline")[0] == 1 and not json.loads(Path("known.json").read_text())["models"]
    assert hook("new.onnx --ignore G003")[0] == 0 and not codes(cli, "new.onnx")
    assert hook("new.onnx", add="add --force new.data")[0] == 0


def test_a_file_with_a_built_in_targets_name_is_not_that_target(hook):
    Path("onnxruntime").write_text("untracked")
    assert hook("nets/big.onnx --target onnxruntime", add="status")[0] == 0


def test_an_old_fault_does_not_stop_an_unrelated_commit(hook):
    Path("nets/w\xe9ights [1]").unlink()
    git("commit -am broken")
    Path("nets/notes.txt").unlink()
    assert hook("--input-shape x:1,64")[0] == 0


def test_a_changed_model_is_left_to_pre_commits_own_filters(hook):
    Path("nets/big.onnx").write_text("broken")
    assert (hook()[0], hook("nets/big.onnx")[0]) == (0, 2)


def test_a_link_is_linted_when_it_is_added_and_when_its_model_goes(hook):
    Path("latest.onnx").symlink_to("m.onnx")
    assert hook() == (0, "No findings in 1 model.\n")
    git("commit -m link")
    Path("m.onnx").unlink()
    assert hook()[0] == 2


def test_a_push_is_judged_by_its_range(hook, monkeypatch):
    Path("targets/base.toml").write_text('deny = "ReduceL2"')
    git("commit -am stricter")
    assert hook()[0] == 0
    monkeypatch.setenv("PRE_COMMIT_FROM_REF", "HEAD~1")
    monkeypatch.setenv("PRE_COMMIT_TO_REF", "HEAD")
    assert hook()[0] == 1


def test_outside_a_repository_git_says_why(cli, monkeypatch):
    monkeypatch.setenv("GIT_DIR", "nowhere")
    status, _, err = cli("lint --pre-commit")
    assert status == 2 and "not a git repository" in err
