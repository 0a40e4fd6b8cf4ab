"""The real pre-commit, with the hooks installed from a git URL: a commit is refused, fixed, then accepted."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import onnx

from tests.models import assert_same, ops, parse, random
from tests.passes.lint.test_lint_command import NORM

EXTERNAL = {"save_as_external_data": True, "location": "big.data"}
PROJECT = Path(__file__).parents[3]
PARTS = "rewrite patterns passes cli setup.cfg pyproject.toml README.md LICENSE .pre-commit-hooks.yaml"


def test_a_commit_is_refused_fixed_and_accepted(tmp_path):
    hooks, work, installed = (tmp_path / name for name in ("hooks", "work", "installed"))
    for folder in (hooks, work, installed):
        folder.mkdir()
    # The hook's environment borrows the dependencies from this one, so that pip has only the project to install.
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "onnx_rewrite" not in package.name and not package.name.startswith(("pip", "setuptools", "_distutils")):
            (installed / package.name).symlink_to(package)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    environment |= {"PRE_COMMIT_HOME": str(tmp_path / "cache"), "PYTHONPATH": str(installed)}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "VIRTUALENV_NO_PERIODIC_UPDATE": "1"}
    environment |= {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}

    def call(*command, cwd=work, status=0):
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    for part in PARTS.split():
        (shutil.copytree if (PROJECT / part).is_dir() else shutil.copy)(PROJECT / part, hooks / part)
    for command in ("init", "add -- . :!*.pyc", "commit -m hooks", "tag v1"):
        call("git", *command.split(), cwd=hooks)

    model = parse("(float[2, 4] x) => (float[1, 1] y) { y = ReduceL2(x) }")
    onnx.save(model, work / "model.onnx")
    (work / "onnx-rewrite.toml").write_text('target = "core"\n')
    both = "[{id: onnx-lint}, {id: onnx-fix, stages: [manual]}]"
    (work / ".pre-commit-config.yaml").write_text(f"repos:\n- repo: {hooks.as_uri()}\n  rev: v1\n  hooks: {both}\n")
    call("git", "init")
    call(sys.executable, "-m", "pre_commit", "install")
    call("git", "add", ".")

    assert "T001 core refuses ReduceL2" in call("git", "commit", "-m", "Add a model", status=1)
    fixing = call(sys.executable, "-m", "pre_commit", "run", "onnx-fix", "--hook-stage", "manual", status=1)
    assert "files were modified" in fixing and "verified" in fixing
    call("git", "add", ".")
    assert "Passed" in call("git", "commit", "-m", "Add a model")

    assert not call("git", "status", "--porcelain")
    fixed = onnx.load(work / "model.onnx")
    assert "ReduceL2" not in ops(fixed)
    assert_same(model, fixed, x=random(2, 4))

    onnx.save(parse(NORM.replace("ReduceL2", "ReduceSum"), w=random(64, 64)), work / "big.onnx", **EXTERNAL)
    call("git", "add", "big.onnx")
    assert "big.data, which is not in the commit" in call("git", "commit", "-m", "Forget the data", status=1)
    call("git", "add", "big.data")
    call("git", "commit", "-m", "Add a large model")
    (work / "onnx-rewrite.toml").write_text('deny = "Sqrt"\n')
    assert "refuses Sqrt" in call("git", "commit", "-am", "Change only the settings", status=1)
    call("git", "restore", ".")
    (work / "big.data").unlink()
    assert "G003" in call("git", "commit", "-am", "Only delete a file", status=1)
