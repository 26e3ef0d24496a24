"""Build an ONNX graph with the arithmetic of arrays. Rows come first, and numbers are doubles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_ML = "ai.onnx.ml"
_OPSETS = {"": 20, _ML: 4}  # the first with RegexFullMatch, and with doubles in LabelEncoder
_IR_VERSION = 9  # which came with those; the newest would shut out all but the newest runtimes


def _operator(name: str, reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def apply(self: "Tensor", other: Any) -> "Tensor":
        return self.graph.node(name, *((other, self) if reflected else (self, other)))

    return apply


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. An operation on it adds a node, and arrays become constants."""

    graph: "Graph"
    name: str

    __array_ufunc__ = None  # so that NumPy leaves `array - tensor` to this class

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", True)
    __lt__, __gt__, equals = _operator("Less"), _operator("Greater"), _operator("Equal")
    __and__, __or__, __matmul__ = _operator("And"), _operator("Or"), _operator("MatMul")
    at_least, at_most = _operator("Max"), _operator("Min")

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.node(operator, self, *others, **attributes)

    def __neg__(self) -> "Tensor":
        return self.apply("Neg")

    def __abs__(self) -> "Tensor":
        return self.apply("Abs")

    def __invert__(self) -> "Tensor":
        return self.apply("Not")

    def __floordiv__(self, divisor: float) -> "Tensor":
        return (self / divisor).apply("Floor")

    def __mod__(self, divisor: float) -> "Tensor":
        return self - self // divisor * divisor

    def exp(self) -> "Tensor":
        return self.apply("Exp")

    def log(self) -> "Tensor":
        return self.apply("Log")

    def is_nan(self) -> "Tensor":
        return self.apply("IsNaN")

    def choose(self, if_true: Any, if_false: Any) -> "Tensor":
        return self.apply("Where", if_true, if_false)

    def as_double(self) -> "Tensor":
        return self.apply("Cast", to=TensorProto.DOUBLE)

    def take(self, indices: Any, axis: int = 1) -> "Tensor":
        return self.apply("Gather", np.array(indices, np.int64), axis=axis)

    def with_axis(self, axis: int) -> "Tensor":
        return self.apply("Unsqueeze", np.array([axis], np.int64))

    def reshape(self, *shape: int) -> "Tensor":
        """`shape` is that of one row."""
        return self.apply("Reshape", np.array([0, *shape], np.int64))

    def reduce(self, how: str, axis: int, keep: bool = False) -> "Tensor":
        """`how` is "Sum", "Min" or "Max"."""
        return self.apply(f"Reduce{how}", np.array([axis], np.int64), keepdims=int(keep))

    def look_up(self, keys: Any, values: Any, default: float) -> "Tensor":
        """The value for each cell's key. Keys are an array of numbers, or a list of strings."""
        if isinstance(keys, np.ndarray):
            table = {"keys_tensor": numpy_helper.from_array(keys.astype(float))}
        else:
            table = {"keys_strings": keys}
        return self.apply(
            "LabelEncoder",
            domain=_ML,
            values_tensor=numpy_helper.from_array(np.asarray(values, float)),
            default_tensor=numpy_helper.from_array(np.array([default], float)),
            **table,
        )


class Graph:
    """A node or constant that is asked for twice is made once.

    A graph cannot raise an error for one row of many. A refused row gets NaN in the output.
    """

    def __init__(self, taken: Sequence[str]) -> None:
        """`taken` has the names of the inputs and the output."""
        reserved = set(taken)
        self._names = (name for n in count() if (name := f"_{n}") not in reserved)
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._made: dict[bytes, Tensor] = {}
        self._refusals: dict[str, Tensor] = {}

    def input(self, name: str, is_text: bool, meaning: str) -> Tensor:
        kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["rows", 1], meaning))
        return Tensor(self, name)

    def _once(self, proto: Any) -> tuple[Tensor, bool]:
        """The tensor that an unnamed node or constant gives, and whether it is new."""
        key = sha256(proto.SerializeToString()).digest()
        if is_new := key not in self._made:
            self._made[key] = Tensor(self, next(self._names))
        return self._made[key], is_new

    def constant(self, value: Any) -> Tensor:
        """An array keeps its type, and any other number becomes a double."""
        if isinstance(value, Tensor):
            return value
        array = value if isinstance(value, np.ndarray) else np.array(value, float)
        tensor, is_new = self._once(proto := numpy_helper.from_array(array))
        if is_new:
            proto.name = tensor.name
            self._constants.append(proto)
        return tensor

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        names = [self.constant(value).name for value in inputs]
        tensor, is_new = self._once(proto := helper.make_node(operator, names, [], **attributes))
        if is_new:
            proto.output.append(tensor.name)
            self._nodes.append(proto)
        return tensor

    def beside(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=1)

    def refuse(self, cells: Tensor) -> None:
        """Refuse the rows in which any of these (rows, n) booleans is true."""
        self._refusals[cells.name] = cells

    def finish(self, name: str, result: Tensor, width: int, meaning: str) -> onnx.ModelProto:
        faults = self.beside(list(self._refusals.values())).as_double().reduce("Sum", 1, keep=True)
        (faults > 0).choose(np.nan, result)
        self._nodes[-1].output[0] = name
        output = helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows", width], meaning)
        graph = helper.make_graph(self._nodes, "elor", self._inputs, [output], self._constants)
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
