"""Opening a graph in ONNX Runtime."""

import onnxruntime
from onnxruntime import InferenceSession as Session

__all__ = ["Session", "open_session"]


def open_session(graph: bytes, threads: int = 1) -> Session:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return Session(graph, options, ["CPUExecutionProvider"])
