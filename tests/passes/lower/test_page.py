from html.parser import HTMLParser

import onnx
import pytest

from onnx_rewrite import Target, lower
from onnx_rewrite.cli import main
from tests.models import parse

HOSTILE = '</pre><script>alert(1)</script><img src=x onerror="alert(2)">\x1b[31m\u202e'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


def model():
    return parse("(float[4] x) => (float[4] y) { a = Softsign(x) b = Softsign(a) y = Erf(b) }")


def test_each_kind_is_shown_once_with_its_evidence_and_conditions(tmp_path):
    lower(model(), deny="Softsign,Erf", html=tmp_path / "page.html")
    text = Page(tmp_path / "page.html").text
    assert text.count("= Softsign(") == 1 and "= Abs(x)" in text and "2 Softsign by softsign" in text
    assert "2 sites agreed alone" in text and "1 site agreed alone" in text and "Holdswithin " in text


def test_a_page_claims_no_evidence_without_verification(tmp_path):
    lower(model(), deny="Softsign", verify=False, html=tmp_path / "page.html")
    text = Page(tmp_path / "page.html").text
    assert "not checked" in text and "agreed" not in text and "verified" not in text


def test_names_stay_text(tmp_path):
    hostile = model()
    hostile.graph.node[0].name = hostile.graph.node[0].input[0] = hostile.graph.input[0].name = HOSTILE
    lower(hostile, Target(HOSTILE[:30], deny=["Softsign"]), html=tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert page.tags.isdisjoint(["script", "img", "src", "onerror"]) and "<script>alert(1)" in page.text
    assert "\x1b" not in page.text and "\u202e" not in page.text


@pytest.mark.parametrize("path", ["m.onnx", "out.onnx", "missing/page.html"])
def test_a_page_replaces_no_model(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    onnx.save(model(), "m.onnx")
    assert main(["lower", "m.onnx", "-o", "out.onnx", "--deny", "Softsign", "--html", path]) == 2
    assert onnx.load("m.onnx") == model() and not (tmp_path / "out.onnx").exists()
