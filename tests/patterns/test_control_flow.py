import onnx
import pytest

import onnx_rewrite


def parsed(text, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> {text}')


def ops(model):
    return [node.op_type for node in model.graph.node]


def nested_loops(outer, inner):
    return parsed(f"""g (float[2] x) => (float[2] y) <int64 n = {{{outer}}}, int64 m = {{{inner}}}> {{
        y = Loop(n, , x) <body = outer (int64 i, bool c, float[2] a) => (bool c2, float[2] a2) {{
            c2 = Identity(c)
            a2 = Loop(m, , a) <body = inner (int64 j, bool d, float[2] b) => (bool d2, float[2] b2) {{
                d2 = Identity(d)
                b2 = Add(b, x)
            }}>
        }}>
    }}""")


def test_nested_loops_are_unrolled():
    assert ops(onnx_rewrite.lower(nested_loops(2, 3), deny=["Loop"]).model).count("Add") == 6


@pytest.mark.parametrize(("outer", "inner", "bound"), [(2000, 1, "1,024 steps"), (500, 500, "50,000 nodes")])
def test_unrolling_is_bounded(outer, inner, bound):
    with pytest.raises(onnx_rewrite.LoweringError, match=bound):
        onnx_rewrite.lower(nested_loops(outer, inner), deny=["Loop"])


def branches(then, size="2"):
    return parsed(f"""g (bool c, float[{size}] x, float[2] z, int64[2] i) => (float[?] y) {{
        y = If(c) <then_branch = yes () => (float[?] a) {{ a = {then} }},
                   else_branch = no () => (float[?] b) {{ b = Neg(z) }}>
    }}""")


def test_a_branch_of_arithmetic_becomes_where():
    assert sorted(ops(onnx_rewrite.lower(branches("Add(x, z)"), deny=["If"]).model)) == ["Add", "Neg", "Where"]


@pytest.mark.parametrize(("then", "size"), [("Gather(x, i)", "2"), ("Add(x, z)", "n")])
def test_a_branch_that_its_condition_may_guard_is_not_run(then, size):
    with pytest.raises(onnx_rewrite.LoweringError, match="may not be safe"):
        onnx_rewrite.lower(branches(then, size), deny=["If"])


def test_an_if_inside_an_if_becomes_where():
    inner = """If(c) <then_branch = yes2 () => (float[2] p) { p = Abs(x) },
                      else_branch = no2 () => (float[2] q) { q = Relu(x) }>"""
    assert ops(onnx_rewrite.lower(branches(inner), deny=["If"]).model).count("Where") == 2


def test_a_scan_goes_down_to_opset_8_as_a_loop():
    model = parsed(
        """g (float[2] s, float[3, 2] x) => (float[2] y) {
            y = Scan(s, x) <num_scan_inputs = 1, body = b (float[2] a, float[2] r) => (float[2] t) { t = Add(a, r) }>
        }"""
    )
    result = onnx_rewrite.lower(model, opset=8)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.report.verification.status == "verified"


def test_a_batched_scan_of_opset_8_becomes_loops():
    model = parsed(
        """g (float[2, 2] s, float[2, 3, 2] x) => (float[2, 2] y, float[2, 3, 2] z) {
            y, z = Scan(, s, x) <num_scan_inputs = 1, body = b (float[2] a, float[2] r) => (float[2] t, float[2] u) {
                t = Add(a, r)
                u = Identity(t)
            }>
        }""".replace("Scan(,", 'Scan("",'),
        opset=8,
    )
    assert "Scan" not in onnx.printer.to_text(onnx_rewrite.lower(model, target="core").model).replace("Scan/", "")


def test_a_split_into_a_sequence_stays_dynamic():
    model = parsed("""g (float[n, m] x) => (float[n, ?] y) <int64 size = {2}, int64 last = {-1}> {
        pieces = SplitToSequence<axis = 1>(x, size)
        y = SequenceAt(pieces, last)
    }""")
    assert ops(onnx_rewrite.lower(model, target="core").model)[-1] == "Slice"


def test_what_a_loop_appends_becomes_its_scan_output():
    model = parsed("""g (float[n, 2] x) => (float[?, 2] y) <int64 first = {0}> {
        shape = Shape(x)
        n = Gather(shape, first)
        empty = SequenceEmpty()
        rows = Loop(n, , empty) <body = b (int64 i, bool c, seq(float[2]) s) => (bool c2, seq(float[2]) s2) {
            c2 = Identity(c)
            row = Gather(x, i)
            s2 = SequenceInsert(s, row)
        }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(rows)
    }""")
    result = ops(onnx_rewrite.lower(model, target="core").model)
    assert result.count("Loop") == 1
    assert not any("Sequence" in op for op in result)


def test_a_sequence_that_is_an_input_is_refused_with_the_reason():
    model = parsed("g (seq(float[2]) s) => (int64 n) { n = SequenceLength(s) }")
    with pytest.raises(onnx_rewrite.LoweringError, match="its sequence is an input"):
        onnx_rewrite.lower(model, target="core")
