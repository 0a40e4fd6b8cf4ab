"""Runs the examples of the README, the walk-throughs and the pages on lowering, and follows every link."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from onnx_rewrite.cli import main

TOP = Path(__file__).parents[1]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (TOP / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/lowering.md", "docs/conditions.md"])
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(TOP / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for number, (language, text) in enumerate(blocks(page)):
        if language == "text":
            assert capsys.readouterr().out == text
        elif language == "python":
            (script := tmp_path / f"example_{number}.py").write_text(text, encoding="utf-8")
            exec(compile(text, script, "exec"), {"__name__": script.stem})
        elif language == "sh":
            assert main(shlex.split(text.rpartition("onnx-rewrite")[2])) == 0
    assert (tmp_path / "lowered.onnx").exists() or page == "docs/conditions.md"


def without_errors(report):
    """The size of a rounding error depends on the processor."""
    return re.sub(r"(error|relative|cosine) [\d.e+-]+", r"\1", report).strip()


def test_the_walkthroughs_print_what_the_page_shows(tmp_path, monkeypatch, capsys):
    shutil.copytree(TOP / "examples/walkthroughs", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    runpy.run_path("make_models.py")
    page = blocks("docs/walkthroughs.md")
    assert ("python", Path("my_rules.py").read_text(encoding="utf-8")) in page
    sessions = [text for language, text in page if language == "console" and "--backend rknn" not in text]
    steps = [step.split("\n", 1) for text in sessions for step in text.split("$ onnx-rewrite ")[1:]]
    assert len(steps) == 11
    for command, shown in steps:
        main(shlex.split(command))
        printed = capsys.readouterr()
        assert without_errors(printed.out or printed.err) == without_errors(shown)
    assert main(["lower", "face.onnx", "-o", "again.onnx", "--target", "npu.toml"]) == 0
    assert Path("again.onnx").read_bytes() == Path("lowered.onnx").read_bytes()


def anchors(page):
    headings = re.findall("^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_or_a_heading():
    broken = []
    for page in [*TOP.glob("*.md"), *TOP.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            path = page.parent / name if name else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append((page.name, name, anchor))
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (TOP / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in TOP.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
