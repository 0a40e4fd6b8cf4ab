"""Rules from modules, and the rules and targets that installed packages offer."""

import sys

import numpy as np
import onnx
import pytest

from onnx_rewrite import RuleError, Target, UsageError, lower
from onnx_rewrite.cli import main
from onnx_rewrite.targets import load_target
from tests.models import ops, parse, run

MODEL = parse("(float[1] x) => (float[1] y) { y = acme.Twice(x) }", domains=["acme"])
KIT = {
    "kit/__init__.py": "",
    "kit/shared.py": "TWO = 2",
    "kit/rules.py": "from onnx_rewrite import decomposes\nfrom .shared import TWO\n"
    '@decomposes("acme::Twice")\ndef twice(x):\n    return x * TWO\nALL = [twice]',
    "kit/broken.py": "x = 1\nimport absent_dependency",
    "kit/targets.py": "import pathlib\nfrom onnx_rewrite import Target\n"
    'NPU, FILE = Target("acme-npu", deny=["Softsign"]), pathlib.Path(__file__).with_name("dsp.toml")',
    "kit/dsp.toml": 'extends = "acme-npu"\ndeny = ["Abs"]',
}
OFFERS = """
[onnx_rewrite.rules]
acme = kit.rules
acme-one = kit.rules:twice
acme-list = kit.rules:ALL
acme-number = kit.shared:TWO
acme-broken = kit.broken
[onnx_rewrite.targets]
acme-npu = kit.targets:NPU
acme-dsp = kit.targets:FILE
acme-number = kit.shared:TWO
core = kit.broken
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def package(name, offers):
    folder = f"{name}-1.0.dist-info"
    return {f"{folder}/METADATA": f"Name: {name}\nVersion: 1.0\n", f"{folder}/entry_points.txt": offers}


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "kit"]:
        del sys.modules[name]


@pytest.fixture
def site(tmp_path, monkeypatch):
    write(tmp_path / "site", KIT | package("kit", OFFERS))
    monkeypatch.syspath_prepend(tmp_path / "site")
    return tmp_path / "site"


@pytest.mark.parametrize("name", ["kit.rules", "acme", "acme-one", "acme-list"])
def test_installed_rules_by_name(name, site):
    assert ops(lower(MODEL, rules=name).model) == ["Mul"]


def test_a_package_in_the_current_folder(tmp_path):
    write(tmp_path, KIT)
    assert main(["lower", "m.onnx", "-o", "out.onnx", "--rules", "kit.rules"]) == 0
    assert ops(onnx.load("out.onnx")) == ["Mul"] and "kit" not in sys.modules


def test_each_settings_file_finds_its_own_package(tmp_path):
    for folder, factor in (("a", 2), ("b", 3)):
        settings = {"onnx-rewrite.toml": 'rules = ["kit.rules"]', "kit/shared.py": f"TWO = {factor}"}
        write(tmp_path / folder, KIT | settings)
        assert main(["lower", "m.onnx", "-o", "out.onnx", "--config", f"{folder}/onnx-rewrite.toml"]) == 0
        assert run(onnx.load("out.onnx"), x=np.float32([1]))[0] == factor


def test_settings_name_what_is_offered(site, tmp_path):
    write(tmp_path, {"models/ours.toml": 'rules = "acme"\ntarget = "acme-npu"'})
    main(["lint", "m.onnx", "--config", "models/ours.toml", "--fix", "--unsafe-fixes"])
    assert ops(onnx.load("m.onnx")) == ["Mul"]


def test_nothing_is_imported_until_it_is_named(site, capsys):
    assert ops(lower(parse("(float[1] x) => (float[1] y) { y = Neg(x) }"), "core", verify=False).model)
    assert main(["targets", "list"]) == 0 and "acme-npu" in capsys.readouterr().out
    assert "kit" not in sys.modules


def test_offered_targets(site):
    assert load_target("acme-npu").deny == {"Softsign"}
    assert load_target("acme-dsp").deny == Target(extends="acme-npu", deny=["Abs"]).deny == {"Softsign", "Abs"}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"rules": "kit.rulez"}, UsageError, "no rule file or module kit.rulez"),
        ({"rules": "acmee"}, UsageError, "did you mean acme"),
        ({"rules": "folder/acme"}, UsageError, "cannot read the rule file"),
        ({"rules": "kit.shared"}, UsageError, "kit.shared defines no rule"),
        ({"rules": "kit.broken"}, RuleError, "broken.py:2: ModuleNotFoundError.*absent_dependency"),
        ({"rules": "acme-broken"}, UsageError, "offered as kit.broken: ModuleNotFoundError"),
        ({"rules": "acme-number"}, UsageError, "must offer a module.* not int"),
        ({"target": "acme-number"}, UsageError, "must offer a Target.* not int"),
        ({"target": "acme-npx"}, UsageError, "did you mean acme-npu"),
    ],
)
def test_faults_are_named(options, error, words, site):
    with pytest.raises(error, match=words):
        lower(MODEL, **options)


def test_a_name_that_two_packages_offer_is_refused(site):
    write(site, package("other", "[onnx_rewrite.rules]\nacme = other.rules"))
    with pytest.raises(UsageError, match=r"several packages.*kit\.rules, other\.rules"):
        lower(MODEL, rules="acme")
