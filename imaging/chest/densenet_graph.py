"""A DenseNet's feature layers on ONNX Runtime, which runs them faster than torch on a CPU.

The graph is written straight from the loaded modules. torch's exporter takes so long that its result would
have to be cached, and a cached graph is a second copy of the weights for a hash to cover.
"""

from collections.abc import Callable
from typing import Any

import onnxruntime
import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import nn

from imaging.arrays import Floats


def on_onnx_runtime(features: nn.Module, side: int) -> Callable[[Floats], Floats]:
    """`features` as a function of one image, shaped 1 × 1 × side × side."""
    graph = _Graph()
    last = graph.add(features, "image")
    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "densenet",
            [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 1, side, side])],
            [helper.make_tensor_value_info(last, TensorProto.FLOAT, None)],
            graph.constants,
        ),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    # Subnormal numbers are slow, so they are flushed to zero. The runtime leaves that mode on in the thread
    # that made the session, where it would change everyone else's arithmetic.
    torch.set_flush_denormal(False)

    def run(image: Floats) -> Floats:
        torch.set_flush_denormal(True)
        try:
            maps: Floats = session.run(None, {"image": image})[0]
        finally:
            torch.set_flush_denormal(False)
        return maps

    return run


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, module: nn.Module, x: str) -> str:
        match module:
            case nn.Sequential():
                y = x
                for child in module:
                    y = self.add(child, y)
                dense = type(module).__name__ == "_DenseLayer"
                return self._node("Concat", [x, y], axis=1) if dense else y
            case nn.Conv2d(bias=None):
                return self._node("Conv", [x, module.weight], **_window(module))
            case nn.BatchNorm2d():
                statistics = [module.weight, module.bias, module.running_mean, module.running_var]
                return self._node("BatchNormalization", [x, *statistics], epsilon=module.eps)
            case nn.ReLU():
                return self._node("Relu", [x])
            case nn.MaxPool2d():
                return self._node("MaxPool", [x], **_window(module))
            case nn.AvgPool2d():
                return self._node("AveragePool", [x], **_window(module))
        raise TypeError(f"A DenseNet has no {type(module).__name__}.")

    def _node(self, operator: str, inputs: list[Any], **attributes: Any) -> str:
        names = []
        for item in inputs:
            if not isinstance(item, str):
                self.constants.append(
                    numpy_helper.from_array(item.detach().numpy(), f"c{len(self.constants)}")
                )
            names.append(item if isinstance(item, str) else self.constants[-1].name)
        output = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output


def _window(module: Any) -> dict[str, list[int]]:
    def pair(value: int | tuple[int, int]) -> list[int]:
        return [value, value] if isinstance(value, int) else list(value)

    return {
        "kernel_shape": pair(module.kernel_size),
        "strides": pair(module.stride),
        "pads": pair(module.padding) * 2,
    }
