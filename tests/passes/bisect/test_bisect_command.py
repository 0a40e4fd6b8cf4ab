import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_rewrite import UsageError, bisect, verify
from onnx_rewrite.cli import main
from tests.models import parse, random
from tests.passes.bisect.faulty_devices import X, blamed, chain, device, fuses, named, refuses, scales, spoils

BACKEND = """
import os, time
import onnxruntime

def run(model, feeds):
    names = [node.name for node in model.graph.node]
    if "a0" in names:
        %s
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", **X)
    return tmp_path


@pytest.mark.parametrize(("deed", "kind", "seconds"), [("os.abort()", "crashed", 60), ("time.sleep(60)", "hung", 4)])
def test_a_crash_or_a_hang_is_a_result(folder, capsys, deed, kind, seconds):
    onnx.save(chain(1), "m.onnx")
    Path("board.py").write_text(BACKEND % deed)
    assert main(f"bisect m.onnx --backend board.py:run --inputs x.npz --timeout {seconds} --format json".split()) == 1
    culprits = json.loads(capsys.readouterr().out)["culprits"]
    assert [(c["node"], c["op"], c["kind"]) for c in culprits] == [("a0", "Add", kind)]


def follow(way_out):
    Path("avoid.toml").write_text(way_out.target)
    for command in way_out.commands:
        assert main(shlex.split(command)[1:]) == 0


def dilated(node, graph):
    return any(a.name == "dilations" and max(a.ints) > 1 for a in node.attribute) and 0.5


def test_the_way_out_refuses_only_the_form_that_is_wrong(folder):
    body = "a = Conv<pads = [1, 1, 1, 1]>(x, w) b = Conv<dilations = [2, 2], pads = [1, 1, 1, 1]>(a, w) y = Conv(b, w)"
    model = parse(f"(float[1, 2, 9, 9] x) => (float[1, 2, 5, 5] y) {{ {body} }}", w=random(2, 2, 3, 3))
    onnx.save(named(model), "my model.onnx")
    way_out = bisect("my model.onnx", backend=device(dilated)).way_out
    assert way_out.confirmed and not way_out.deny and "dilations.min = 2" in way_out.target
    follow(way_out)
    assert verify("my model.onnx", "lowered.onnx", backend=device(dilated)).status == "verified"


@pytest.mark.parametrize("fault", [scales("Tanh"), refuses("Tanh"), fuses("a1", "t1")])
def test_following_the_way_out_cures_the_fault(folder, fault):
    onnx.save(chain(4), "m.onnx")
    found = bisect("m.onnx", inputs=X, backend=device(fault))
    assert found.way_out.confirmed and "lower" in found.way_out.commands[0]
    assert len(str(found).splitlines()) <= 24
    follow(found.way_out)
    assert verify("m.onnx", "lowered.onnx", X, backend=device(fault)).status == "verified"


def test_the_way_out_is_a_split_where_no_rewrite_helps(folder):
    onnx.save(chain(4), "m.onnx")
    backend = device(spoils(chain(4), "w2"))
    way_out = bisect("m.onnx", inputs=X, backend=backend).way_out
    assert way_out.split_at == ("t1",)
    follow(way_out)
    assert verify("parts/device.onnx", inputs=X, backend=backend).status == "verified"


def answer(job, backend, form):
    manifest = json.loads((job / "job.json").read_text())
    raw = [
        np.fromfile(job / f"input_{i}.bin", v["dtype"]).reshape(v["shape"]) for i, v in enumerate(manifest["inputs"])
    ]
    try:
        outputs = backend(onnx.load(job / "model.onnx"), {v["name"]: x for v, x in zip(manifest["inputs"], raw)})
    except NotImplementedError as error:
        return (job / "refused.txt").write_text(str(error))
    if form == "npz":
        return np.savez(job / "outputs.npz", *outputs)
    for index, output in enumerate(outputs):
        output.tofile(job / f"output_{index}.bin") if form == "bin" else np.save(job / f"output_{index}.npy", output)
    return None


@pytest.mark.parametrize(
    ("form", "faults", "culprits"),
    [("bin", [scales("a9"), fuses("m3", "a3")], ["m3", "a9"]), ("npy", [refuses("t5")], ["t5"]), ("npz", [], [])],
)
def test_jobs_go_through_a_folder(folder, form, faults, culprits):
    for _ in range(10):
        if (found := bisect(chain(12), inputs=X, folder="jobs")).status != "waiting":
            break
        for job in found.waiting:
            answer(Path(job), device(*faults), form)
    assert (found.status, blamed(found)) == ("culprits" if culprits else "agrees", culprits)


def test_a_folder_with_wrong_contents_is_refused(folder, capsys):
    onnx.save(chain(2), "m.onnx")
    words = ["bisect", "m.onnx", "--folder", "jobs"]
    assert main(words) == main(words) == 3
    first, second = capsys.readouterr().out.split("waiting")[1:]
    assert first == second
    with pytest.raises(UsageError, match="another model"):
        bisect(chain(3), folder="jobs")
    Path("jobs/001/output_0.bin").write_bytes(b"short")
    assert main(words) == 2
    assert "5 bytes, not the 256 of float32[4, 16]" in capsys.readouterr().err


def test_the_page_stands_alone_and_keeps_names_as_text(folder):
    model, name = chain(4), "<script>alert(1)</script>\x1b[2J"
    model.graph.node[4].name = name
    found = bisect(model, inputs=X, backend=device(scales(name)), html="report.html")
    page = Path("report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and page.count("<svg") == 2
    assert not re.search("<script|src=|https?:|\x1b", page) and "\x1b" not in str(found)
    errors = {tensor: error for _, tensor, error in found.depth.accumulated}
    assert errors["m1"] < 1e-6 < 1e-2 < errors["a1"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("bisect m.onnx", "nothing to compare"),
        ("verify m.onnx", "nothing to compare"),
        ("verify m.onnx m.onnx --python python", "name one with --backend"),
        ("bisect m.onnx --backend opnecv", "did you mean opencv"),
        ("bisect m.onnx m.onnx --precision half", "must be one of"),
        ("bisect m.onnx m.onnx --timeout 0", "positive"),
        ("bisect m.onnx m.onnx --html no/page.html", "no folder"),
        ("bisect m.onnx --backend tract --folder jobs", "one of the two"),
        ("bisect m.onnx --folder m.onnx", "cannot use the folder"),
        ("bisect custom.onnx m.onnx --inputs x.npz", "no runtime has acme::Thing"),
    ],
)
def test_bad_usage_is_named(folder, capsys, words, cause):
    onnx.save(chain(1), "m.onnx")
    onnx.save(parse("(float[4, 16] x) => (float[4, 16] y) { y = acme.Thing(x) }", domains=["acme"]), "custom.onnx")
    assert main(words.split()) == 2
    assert cause in capsys.readouterr().err


OPENCV_4 = """
import onnxruntime

def run(model, feeds):
    for attribute in (a for node in model.graph.node for a in node.attribute if a.name == "count_include_pad"):
        attribute.i = 0
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
"""


def test_the_manual_s_case_with_a_stand_in_for_opencv(folder, capsys):
    def words(text):
        return re.sub(r"\d[\d.,e+-]*", "N", text.replace("opencv 4.14.0", "cv.py:run")).split()

    top = Path(__file__).parents[3]
    page = (top / "docs/debugging.md").read_text()
    runpy.run_path(str(top / "examples/walkthroughs/make_models.py"))
    Path("cv.py").write_text(OPENCV_4)
    command, printed = re.search(r"```console\n\$ onnx-rewrite (.*?)\n(.*?)```", page, re.DOTALL).groups()
    assert main(command.replace("opencv", "cv.py:run").split()) == 1
    assert words(capsys.readouterr().out) == words(printed)
    lines, advice = printed.partition("agrees):")[2].split("onnx-rewrite")
    Path("avoid.toml").write_text(lines)
    assert main(advice.split()) == 0
    assert main(["verify", "net.onnx", "lowered.onnx", "--backend", "cv.py:run"]) == 0
