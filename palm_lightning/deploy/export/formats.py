"""Writing graphs as ONNX, int8 ONNX, ExecuTorch and Core ML."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor

from palm_lightning.deploy.export.graphs import Graph
from palm_lightning.errors import InputError

PACKAGES = {"onnx": "onnxscript", "web": "onnxscript", "executorch": "executorch", "coreml": "coremltools"}


def require_format(name: str) -> None:
    if not find_spec(PACKAGES[name]):
        raise InputError(f"`format={name}` needs an extra. In the checkout, run: pip install '.[{name}]'")


def write_onnx(graph: Graph, path: Path) -> None:
    program = torch.onnx.export(
        graph.module,
        kwargs=graph.inputs,
        output_names=graph.outputs,
        dynamic_shapes=graph.dynamic_shapes(),
        opset_version=18,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    model: Any = program.model_proto
    # The exporter notes each node's source file, which would ship this machine's paths.
    for item in (
        model,
        model.graph,
        *model.graph.node,
        *model.graph.input,
        *model.graph.output,
        *model.graph.value_info,
        *model.graph.initializer,
    ):
        item.ClearField("metadata_props")
    onnx.save(model, path)


def quantise(path: Path, batches: Iterable[Tensor]) -> None:
    """In place, with ranges from real crops. Only the network's layers change, not the normalising around them."""
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    class Crops(CalibrationDataReader):
        def __init__(self) -> None:
            self.batches: Iterator[Tensor] = iter(batches)

        def get_next(self) -> Any:
            return next(({"rois": rois.numpy()} for rois in self.batches), None)

    options = {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8}
    quantize_static(path, path, Crops(), op_types_to_quantize=["Conv", "Gemm", "Relu"], **options)


def write_executorch(graph: Graph, path: Path) -> list[Tensor]:
    """With the examples' shapes fixed. Returns what the written program gives for them."""
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    inputs = tuple(example.contiguous() for example in graph.inputs.values())
    lowered = to_edge_transform_and_lower(torch.export.export(graph.module, inputs), partitioner=[XnnpackPartitioner()])
    path.write_bytes(lowered.to_executorch().buffer)
    program = Runtime.get().load_program(path)
    return [output.clone() for output in program.load_method("forward").execute(inputs)]


def write_coreml(graph: Graph, path: Path) -> None:
    """With the examples' shapes fixed. Core ML has no 8-bit tensors, so those become float32."""
    import coremltools

    aten = torch.ops.aten
    unsupported = {aten.__and__.Tensor: torch.logical_and}
    inputs = tuple(example.float().contiguous() for example in graph.inputs.values())
    program = torch.export.export(graph.module, inputs).run_decompositions(unsupported)
    coremltools.convert(
        program,
        outputs=[coremltools.TensorType(name) for name in graph.outputs],
        compute_precision=coremltools.precision.FLOAT32,
        minimum_deployment_target=coremltools.target.iOS17,
        skip_model_load=True,
    ).save(str(path))
