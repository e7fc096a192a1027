"""The quantized model against its float one."""

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import qdq_loss_debug as debug

import tosaport
from tests.support.onnx_small import parse
from tests.support.outside import shared, shared_model
from tests.support.tflite_models import ModelBuilder, Spec
from tosaport import ModelError
from tosaport.validate.data import ImageOptions, read_samples

DATA = np.random.default_rng(0).uniform(-3, 3, (4, 1, 4, 8, 8)).astype(np.float32)


def _activations(path, feeds, folder):
    debug.modify_model_output_intermediate_tensors(path, folder / path.name)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return debug.collect_activations(str(folder / path.name), feeds, options)


def test_figures_agree_with_onnxruntimes_own_debugger(tmp_path):
    exact, quantized = shared_model("yunet"), shared_model("yunet_qdq_i8")
    pictures = read_samples(shared("models/samples"), tosaport.load(exact).inputs, ImageOptions(bgr=True))
    feeds = [sample.arrays for sample in pictures]
    matching = debug.create_activation_matching(
        *(_activations(p, feeds, tmp_path) for p in (quantized, exact))
    )
    theirs = debug.compute_activation_error({name: m for name, m in matching.items() if "float" in m})
    parameters = debug.create_weight_matching(str(exact), str(quantized))
    their_weights = debug.compute_weight_error({n: p for n, p in parameters.items() if p["float"].ndim > 1})

    loss = tosaport.check(quantized, against=exact, data=feeds).against
    ours = {layer.float_tensor: layer.sqnr_db for layer in loss.layers}
    del theirs["input"]  # it has no noise, which they give as 412 dB
    assert len(theirs) == 97
    assert {name: ours[name] for name in theirs} == pytest.approx(
        {name: errors["xmodel_err"] for name, errors in theirs.items()}, abs=0.01
    )
    weights = sorted(layer.weight_sqnr_db for layer in loss.layers if layer.weight_sqnr_db is not None)
    assert weights == pytest.approx(sorted(their_weights.values()), abs=0.01)


def test_qoperator_layers_pair_with_the_activation_that_they_fold_in():
    data = shared("models/samples/cat.bmp")
    loss = tosaport.check(shared_model("yunet_qop_u8"), against=shared_model("yunet"), data=data).against
    assert next(layer for layer in loss.layers if layer.tensor == "458_quantized").float_tensor == "211"
    assert loss.unpaired == []
    assert all(layer.local_sqnr_db > 25 for layer in loss.layers if layer.op == "QLinearConv")


def test_four_bit_weights_cost_more_than_eight():
    def loss(name):
        keywords = {"against": shared_model("tiny_resnet_f32"), "data": shared("models/samples")}
        return tosaport.check(shared_model(name), **keywords).against

    eight, four = (
        [x for x in loss(name).layers if x.weight_sqnr_db]
        for name in ("tiny_resnet_int8", "tiny_resnet_a8w4")
    )
    assert len(eight) == len(four) == 10
    # Four more bits are worth about 6 dB each.
    assert all(20 < a.weight_sqnr_db - b.weight_sqnr_db < 30 for a, b in zip(eight[:9], four, strict=False))
    assert all(a.local_sqnr_db > b.local_sqnr_db for a, b in zip(eight[:9], four, strict=False))


def _set(model, name, value):
    next(t for t in model.graph.initializer if t.name == name).CopyFrom(
        numpy_helper.from_array(np.float32(value), name)
    )


def test_the_layer_that_saturates_ranks_first(qdq_model, float_model):
    _set(qdq_model, "sr", 1 / 255)
    first, second = tosaport.check(qdq_model, against=float_model, data=DATA).against.ranked[:2]
    assert (first.name, first.float_tensor) == ("first", "r")
    assert 0.2 < first.saturation < 0.4
    # The next layer inherits the noise, and is not blamed for it.
    assert second.name == "second"
    assert second.sqnr_db < 5 < 20 < second.local_sqnr_db


def test_a_channel_that_a_shared_scale_collapses(qdq_model, float_model):
    report = tosaport.check(qdq_model, against=float_model, data=DATA)
    second = next(layer for layer in report.against.layers if layer.name == "second")
    assert (second.worst_weight_channel.name, second.worst_weight_channel.collapsed) == ("2", True)
    assert (second.worst_part.name, second.worst_part.collapsed) == ("2", True)
    assert 'collapsed in "second": weight channel 2' in str(report)


def test_a_concat_operand_that_a_shared_scale_collapses():
    header = "g (float[1,50] boxes, float[1,30] scores) => (float[1,80] y)"
    exact = parse(header + "{ y = Concat <axis = 1> (boxes, scores) }")
    quantized = parse(
        header
        + """{ qb = QuantizeLinear (boxes, wide)  db = DequantizeLinear (qb, wide)
            qs = QuantizeLinear (scores, fine)  ds = DequantizeLinear (qs, fine)
            c = Concat <axis = 1> (db, ds)
            qc = QuantizeLinear (c, wide)  y = DequantizeLinear (qc, wide) }""",
        constants={"wide": np.array(2.5, np.float32), "fine": np.array(1 / 255, np.float32)},
    )
    data = {"boxes": np.linspace(0, 600, 50)[None], "scores": np.linspace(0, 1, 30)[None]}
    part = tosaport.check(quantized, against=exact, data=data).against.layers[-1].worst_part
    assert (part.kind, part.name, part.collapsed) == ("operand", '"scores"', True)
    assert part.levels == pytest.approx(0.4)


def test_a_mask_does_not_drown_the_loss_beside_it():
    mask = np.where(np.arange(64) % 2, -1e6, 0).astype(np.float32)
    constants = {"mask": mask, "s": np.float32(1e6 / 255), "z": np.int8(127)}
    exact, quantized = (
        parse(f"g (float[64] x) => (float[64] y) {{ {body} }}", constants=constants)
        for body in (
            "y = Add (x, mask)",
            "m = Add (x, mask)  q = QuantizeLinear (m, s, z)  y = DequantizeLinear (q, s, z)",
        )
    )
    assert tosaport.check(quantized, against=exact).against.outputs["y"] == pytest.approx(0, abs=0.01)


def test_gates(qdq_model, float_model):
    def problems(**keywords):
        return tosaport.check(qdq_model, against=float_model, **keywords).problems

    assert problems(data=DATA, min_sqnr=20, min_agreement=0.9) == []
    assert "below 60" in problems(data=DATA, min_sqnr=60)[0]
    assert "top-1 agreement" in problems(data=DATA, min_agreement=1)[0]
    assert "generated inputs" in problems(min_sqnr=0)[0]
    with pytest.raises(ModelError, match="add --against"):
        tosaport.check(qdq_model, min_sqnr=1)


def test_an_output_that_the_float_model_lacks_passes_no_gate(qdq_model, float_model):
    qdq_model.graph.node.add(op_type="ReduceMax", input=["y"], output=["extra"])
    qdq_model.graph.output.add(name="extra")
    report = tosaport.check(qdq_model, against=float_model, data=DATA, min_sqnr=-50)
    assert 'output "extra" has no counterpart' in report.problems[0]


def test_accuracy_with_labels(tmp_path):
    """In CIFAR-10 a bird is class 2 and a cat is class 3."""
    keywords = {
        "against": shared_model("tiny_resnet_f32"),
        "data": shared("models/samples"),
        "labels": tmp_path / "l",
    }
    for text, accuracy in (("bird.bmp 2\r\ncat.bmp,3\n", 1), ("2\n9\n", 0.5)):
        (tmp_path / "l").write_text(text)
        scores = tosaport.check(shared_model("tiny_resnet_int8"), **keywords).scores
        assert (scores.agreement, scores.accuracy, scores.float_accuracy) == (1, accuracy, accuracy)
    (tmp_path / "l").write_text("2\n")
    with pytest.raises(ModelError, match="1 labels for 2 samples"):
        tosaport.check(shared_model("tiny_resnet_int8"), **keywords)


@pytest.mark.parametrize("narrowed", ["first", "second"])
def test_a_tflite_model_against_the_onnx_model_that_it_came_from(float_model, narrowed):
    """The int8 model is NHWC, and one of its layers has a range that cuts off the largest results."""
    m = ModelBuilder()
    tensor, scale = m.input((1, 8, 8, 4), "int8", (3 / 127, 0), name="input"), 3 / 127
    for name, stored in zip(("first", "second"), float_model.graph.initializer, strict=True):
        weights = numpy_helper.to_array(stored).transpose(0, 2, 3, 1)
        step = float(np.abs(weights).max() / 127)
        filters = m.constant(np.rint(weights / step).astype(np.int8), quantization=(step, 0))
        bias = m.constant(np.zeros(4, np.int32), quantization=(scale * step, 0))
        scale = (3 if name == narrowed else 9) / 127
        options = {"stride_w": 1, "stride_h": 1, "fused_activation_function": int(name == "first")}
        tensor = m.op("CONV_2D", [tensor, filters, bias], Spec("int8", (scale, 0), name=name), **options)
    loss = tosaport.check(m.build(tensor), against=float_model, data=DATA.transpose(0, 1, 3, 4, 2)).against
    assert [(layer.name, layer.float_tensor) for layer in loss.layers if layer.op] == [
        ("first", "r"),
        ("second", "y"),
    ]
    assert (loss.ranked[0].name, loss.ranked[0].saturation > 0.01) == (narrowed, True)
    assert loss.ranked[1].local_sqnr_db > loss.ranked[0].local_sqnr_db + 10


def test_the_wrong_float_model_is_refused():
    for wrong, message in (("yunet", "and the quantized one has"), ("lstm_f32", "has shape")):
        with pytest.raises(ModelError, match=message):
            tosaport.check(shared_model("tiny_resnet_int8"), against=shared_model(wrong))
