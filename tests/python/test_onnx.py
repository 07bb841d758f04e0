"""Every Conv, ConvTranspose, ConvInteger and QLinearConv case of ONNX's backend tests."""

from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
import torch
from onnx import numpy_helper

import haloconv

INTEGER_KINDS = (["ConvInteger"], ["QLinearConv"])
KINDS = (["Conv"], ["ConvTranspose"], *INTEGER_KINDS)


def find_cases():
    data = Path(onnx.backend.test.__file__).parent / "data"
    for path in sorted(data.glob("*/*[Cc]onv*/model.onnx")):
        graph = onnx.load(path).graph
        if [node.op_type for node in graph.node] in KINDS:
            values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
            given = [value.name for value in graph.input if value.name not in values]

            def read(name, folder=path.parent / "test_data_set_0"):
                return numpy_helper.to_array(onnx.load_tensor(folder / name))

            values |= {name: read(f"input_{i}.pb") for i, name in enumerate(given)}
            inputs = [values[name] for name in graph.node[0].input]
            yield pytest.param(graph.node[0], inputs, read("output_0.pb"), id=path.parent.name)
    # Newer releases of ONNX ship the node tests only as code.
    if not (data / "node").exists():
        from onnx.backend.test.case.node import collect_testcases

        for case in collect_testcases():
            if [node.op_type for node in case.model.graph.node] in KINDS:
                inputs, outputs = case.data_sets[0]
                yield pytest.param(case.model.graph.node[0], inputs, outputs[0], id=case.name)


ALL_CASES = list(find_cases())
INTEGER_CASES = [case for case in ALL_CASES if [case.values[0].op_type] in INTEGER_KINDS]
CASES = [case for case in ALL_CASES if [case.values[0].op_type] not in INTEGER_KINDS]


def split(total, upper):
    return (total // 2, total - total // 2) if upper else (total - total // 2, total // 2)


def run_node(node, x, w, bias=None, **fusion):
    given = {
        attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute
    }
    rank = x.ndim - 2
    sizes, stride = np.array(x.shape[2:]), np.array(given.get("strides", [1] * rank))
    span = np.array(given.get("dilations", [1] * rank)) * (np.array(w.shape[2:]) - 1) + 1
    pads, mode = given.get("pads", [0] * 2 * rank), given.get("auto_pad", b"NOTSET")
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    options = {
        "stride": stride.tolist(),
        "dilation": given.get("dilations", 1),
        "groups": given.get("group", 1),
        **fusion,
    }
    if node.op_type != "ConvTranspose":
        if mode.startswith(b"SAME"):
            totals = np.maximum((-(-sizes // stride) - 1) * stride + span - sizes, 0)
            padding = [split(total, mode == b"SAME_UPPER") for total in totals]
        return haloconv.conv(x, w, bias, padding=padding, **options)
    extra = np.array(given.get("output_padding", [0] * rank))
    if "output_shape" in given or mode.startswith(b"SAME"):
        totals = (sizes - 1) * stride + span + extra - given.get("output_shape", sizes * stride)
        padding = [split(total, mode == b"SAME_UPPER") for total in np.maximum(totals, 0)]
        extra = extra + np.maximum(-totals, 0)
    return haloconv.conv_transpose(
        x, w, bias, padding=padding, output_padding=extra.tolist(), **options
    )


def test_the_cases_were_found():
    kinds = [case.values[0].op_type for case in ALL_CASES]
    assert kinds.count("ConvInteger") >= 2
    assert kinds.count("QLinearConv") >= 1
    assert kinds.count("Conv") >= 6
    assert kinds.count("ConvTranspose") >= 10


@pytest.mark.parametrize(("node", "inputs", "expected"), CASES)
def test_case(node, inputs, expected, device):
    actual = run_node(node, *(torch.tensor(array, device=device) for array in inputs))
    # The backend test runner's own tolerances.
    np.testing.assert_allclose(actual.cpu().numpy(), expected, rtol=1e-3, atol=1e-7)


def number_or_array(values):
    return values.item() if values.size == 1 else values


def conv_integer(run, x, w, x_zero=0, w_zero=0):
    w_zero = number_or_array(np.asarray(w_zero))
    return run(x, w, input_zero_point=int(x_zero), weight_zero_point=w_zero)


def qlinear_conv(run, x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias=None):
    return run(
        x,
        w,
        bias,
        input_zero_point=x_zero.item(),
        weight_zero_point=number_or_array(w_zero),
        scale=number_or_array(x_scale * w_scale),
        output_dtype=y_zero.dtype.name,
        output_scale=y_scale.item(),
        output_zero_point=y_zero.item(),
    )


@pytest.mark.parametrize(("node", "inputs", "expected"), INTEGER_CASES)
def test_integer_case(node, inputs, expected, device):
    def place(value):
        return torch.tensor(value, device=device) if isinstance(value, np.ndarray) else value

    def run(*arrays, **fusion):
        fusion = {name: place(value) for name, value in fusion.items()}
        return run_node(node, *map(place, arrays), **fusion).cpu().numpy()

    operator = conv_integer if node.op_type == "ConvInteger" else qlinear_conv
    np.testing.assert_array_equal(operator(run, *inputs), expected, strict=True)
