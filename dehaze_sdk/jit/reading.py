"""Reading an ONNX file without importing the `onnx` package, which takes 0.4 seconds."""

import functools
import importlib.machinery
import importlib.util
from typing import Any, NamedTuple

import numpy as np

_DTYPES = {1: np.float32, 3: np.int8, 7: np.int64}
_ATTRIBUTES = {1: "f", 2: "i", 3: "s", 7: "ints"}


class Node(NamedTuple):
    op: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


@functools.cache
def _schema() -> Any:
    """The package's own protobuf classes."""
    package = importlib.util.find_spec("onnx")
    assert package is not None
    folders = package.submodule_search_locations
    found = importlib.machinery.PathFinder.find_spec("onnx_ml_pb2", folders)
    assert found is not None and found.loader is not None
    module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


def read(data: bytes) -> tuple[list[Node], dict[str, np.ndarray]]:
    """Return the nodes and the constants. Kinds of value that no kernel takes are left out."""
    graph = _schema().ModelProto.FromString(data).graph
    constants = {
        tensor.name: np.frombuffer(tensor.raw_data, _DTYPES[tensor.data_type]).reshape(tensor.dims)
        for tensor in graph.initializer
        if tensor.data_type in _DTYPES
    }
    nodes = [
        Node(
            node.op_type,
            list(node.input),
            node.output[0],
            {
                a.name: getattr(a, _ATTRIBUTES[a.type])
                for a in node.attribute
                if a.type in _ATTRIBUTES
            },
        )
        for node in graph.node
    ]
    return nodes, constants
