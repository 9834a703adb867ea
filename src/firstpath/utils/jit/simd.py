"""An explicit SIMD type for kernels: `Lanes`, eight single or double precision numbers.

Arithmetic, comparisons, `abs`, `min`, `max` and `math.sqrt` work lane by lane, and a scalar operand is
broadcast. A comparison gives a `Mask`, which combines with `&`, `|` and `~`. The code is target-independent
LLVM IR: eight floats are one AVX2 register. Unlike an auto-vectorised loop, it keeps its accumulators in
registers and may branch on scalars. These functions exist only in kernels.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from firstpath.utils.jit.decorators import jit_inline

LANE_COUNT = 8

type Lanes = Any
type Mask = Any

_INT32 = ir.IntType(32)
_FLOATS, _DOUBLES = ir.VectorType(ir.FloatType(), LANE_COUNT), ir.VectorType(ir.DoubleType(), LANE_COUNT)
_INTEGERS, _BITS = ir.VectorType(_INT32, LANE_COUNT), ir.VectorType(ir.IntType(1), LANE_COUNT)
_FAST_MATH = "contract", "arcp", "nsz"
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}


class _LanesType(types.Type):
    """Code generation for operators stands in this class, so that it is part of the kernels' cache keys."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(f"Lanes({dtype})")
        self.dtype = dtype

    @staticmethod
    def generate_binary(name: str, builder: Any, left: Any, right: Any) -> Any:
        if name in _COMPARISONS:
            return builder.fcmp_ordered(_COMPARISONS[name], left, right)
        if name in ("min", "max"):  # `right` if either is NaN, as in the x86 instructions
            return builder.select(
                builder.fcmp_ordered("<" if name == "min" else ">", left, right), left, right
            )
        return getattr(builder, _ARITHMETIC[name])(left, right, flags=_FAST_MATH)

    @staticmethod
    def generate_unary(name: str, builder: Any, operand: Any) -> Any:
        if name == "neg":
            return builder.fneg(operand)
        function_name = f"llvm.{name}.v{LANE_COUNT}{operand.type.element.intrinsic_name}"
        function_type = ir.FunctionType(operand.type, [operand.type])
        function = cgutils.get_or_insert_function(builder.module, function_type, function_name)
        return builder.call(function, [operand])


class _MaskType(types.Type):
    pass


_LANES, _DOUBLE_LANES, _MASK = _LanesType(types.float32), _LanesType(types.float64), _MaskType("Mask")
register_model(_LanesType)(
    lambda manager, type_: models.PrimitiveModel(manager, type_, _FLOATS if type_ == _LANES else _DOUBLES)
)
register_model(_MaskType)(lambda manager, type_: models.PrimitiveModel(manager, type_, _BITS))


def _make_indices(indices: list[int]) -> Any:
    return ir.Constant(_INTEGERS, indices)


def _get_common_type(*operand_types: Any) -> Any:
    """The type of the operands that are lanes, or None if their precisions differ. Scalars do not promote."""
    lanes_types = {type_ for type_ in operand_types if isinstance(type_, _LanesType)} or {_LANES}
    return lanes_types.pop() if len(lanes_types) == 1 else None


def _as_lanes(context: Any, builder: Any, value: Any, value_type: Any, lanes_type: Any) -> Any:
    if isinstance(value_type, _LanesType):
        return value
    scalar = context.cast(builder, value, value_type, lanes_type.dtype)
    vector = builder.insert_element(context.get_value_type(lanes_type)(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, _make_indices([0] * LANE_COUNT))


def _register_binary(function: Any, name: str) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        is_numeric = all(isinstance(t, _LanesType | types.Number) for t in (left, right))
        if is_numeric and (lanes_type := _get_common_type(left, right)) in (left, right):
            return _MASK if name in _COMPARISONS else lanes_type
        return None

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = (
            _as_lanes(context, builder, *pair, _get_common_type(*signature.args))
            for pair in zip(arguments, signature.args, strict=True)
        )
        return _LanesType.generate_binary(name, builder, *operands)

    type_callable(function)(lambda _: infer_type)
    for operand_types in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(function, *operand_types)(generate_code)


def _register_unary(function: Any, type_class: type, generate: Callable[[Any, Any], Any]) -> None:
    type_callable(function)(lambda _: lambda operand: operand if isinstance(operand, type_class) else None)
    lower_builtin(function, type_class)(
        lambda _, builder, signature, arguments: generate(builder, *arguments)
    )


def _register_mask_operator(name: str) -> None:
    function = getattr(operator, name)
    type_callable(function)(lambda _: lambda left, right: _MASK if left == right == _MASK else None)
    lower_builtin(function, _MaskType, _MaskType)(
        lambda _, builder, signature, arguments: getattr(builder, name)(*arguments)
    )


for _name in (*_ARITHMETIC, *_COMPARISONS):
    _register_binary(getattr(operator, _name), _name)
for _name in _ARITHMETIC:
    _register_binary(getattr(operator, f"i{_name}"), _name)
_register_binary(min, "min")
_register_binary(max, "max")
_register_unary(operator.neg, _LanesType, lambda builder, x: _LanesType.generate_unary("neg", builder, x))
_register_unary(abs, _LanesType, lambda builder, x: _LanesType.generate_unary("fabs", builder, x))
_register_unary(math.sqrt, _LanesType, lambda builder, x: _LanesType.generate_unary("sqrt", builder, x))
_register_unary(math.log, _LanesType, lambda builder, x: _LanesType.generate_unary("log", builder, x))
_register_unary(operator.invert, _MaskType, lambda builder, mask: builder.not_(mask))
_register_mask_operator("and_")
_register_mask_operator("or_")


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, indices: list[Any]) -> Any:
    """The address of LANE_COUNT consecutive elements. With bounds checking, the last one is checked too."""
    structure = context.make_array(array_type)(context, builder, array)
    for last_index in (builder.add(indices[-1], indices[-1].type(LANE_COUNT - 1)), indices[-1]):
        pointer = cgutils.get_item_pointer(
            context, builder, array_type, structure, [*indices[:-1], last_index],
            boundscheck=context.enable_boundscheck,
        )  # fmt: skip
    return builder.bitcast(
        pointer, ir.VectorType(context.get_data_type(array_type.dtype), LANE_COUNT).as_pointer()
    )


def _is_float_matrix(array: Any) -> bool:
    is_matrix = isinstance(array, types.Array) and array.ndim == 2 and array.layout == "C"
    return is_matrix and array.dtype in (types.float32, types.float64)


@intrinsic
def load_lanes(typing_context: Any, array: Any, row: Any, start: Any) -> Any:
    """Return ``array[row, start : start + LANE_COUNT]`` of a C-ordered float32 or float64 matrix."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, array, arguments[0], list(arguments[1:])), align=4)

    return (
        (_LanesType(array.dtype)(array, types.intp, types.intp), generate_code)
        if _is_float_matrix(array)
        else None
    )


@intrinsic
def store_lanes(typing_context: Any, array: Any, row: Any, start: Any, value: Any) -> Any:
    """Assign lanes or a scalar to ``array[row, start : start + LANE_COUNT]``."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, array, arguments[0], list(arguments[1:3]))
        builder.store(_as_lanes(context, builder, arguments[3], value, lanes_type), pointer, align=4)

    lanes_type = _get_common_type(_LanesType(array.dtype), value) if _is_float_matrix(array) else None
    return lanes_type and (types.void(array, types.intp, types.intp, value), generate_code)


@intrinsic
def broadcast(typing_context: Any, value: Any) -> Any:
    """Return a scalar in every lane, in single precision."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_lanes(context, builder, arguments[0], value, _LANES)

    return _LANES(value), generate_code


@intrinsic
def broadcast_double(typing_context: Any, value: Any) -> Any:
    """Return a scalar in every lane, in double precision."""
    return _DOUBLE_LANES(value), lambda context, builder, _, arguments: _as_lanes(
        context, builder, arguments[0], value, _DOUBLE_LANES
    )


@intrinsic
def get_lane_indices(typing_context: Any) -> Any:
    """Return 0, 1, ..., LANE_COUNT - 1."""
    return _LANES(), lambda *_: ir.Constant(_FLOATS, [float(lane) for lane in range(LANE_COUNT)])


@intrinsic
def get_lane(typing_context: Any, lanes: Any, index: Any) -> Any:
    """Return the number in lane `index`."""
    signature = lanes.dtype(lanes, types.intp)
    return signature, lambda context, builder, _, arguments: builder.extract_element(*arguments)


@intrinsic
def select(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Choose lane by lane between two operands, each lanes or a scalar."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = (_as_lanes(context, builder, arguments[k], signature.args[k], lanes_type) for k in (1, 2))
        return builder.select(arguments[0], *operands)

    lanes_type = _get_common_type(if_true, if_false)
    return lanes_type and (lanes_type(_MASK, if_true, if_false), generate_code)


def _reduce(name: str, builder: Any, vector: Any) -> Any:
    """A butterfly reduction, which leaves the result in every lane."""
    for distance in (4, 2, 1):
        partners = _make_indices([lane ^ distance for lane in range(LANE_COUNT)])
        vector = _LanesType.generate_binary(
            name, builder, vector, builder.shuffle_vector(vector, vector, partners)
        )
    return builder.extract_element(vector, _INT32(0))


@intrinsic
def sum_lanes(typing_context: Any, lanes: Any) -> Any:
    """Return the sum of the lanes, in their precision."""
    return lanes.dtype(lanes), lambda context, builder, _, arguments: _reduce("add", builder, *arguments)


@intrinsic
def find_max_lane(typing_context: Any, lanes: Any) -> Any:
    """Return the greatest value of the lanes, as float32."""
    return types.float32(_LANES), lambda context, builder, _, arguments: _reduce("max", builder, *arguments)


@intrinsic
def find_first_lane(typing_context: Any, mask: Any) -> Any:
    """Return the index of the first lane that is true, or LANE_COUNT if none is."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(LANE_COUNT))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), cgutils.intp_t)

    return types.intp(_MASK), generate_code


@intrinsic
def count_true_lanes(typing_context: Any, mask: Any) -> Any:
    """Return the number of lanes that are true."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(LANE_COUNT))
        return builder.ctpop(builder.zext(bits, cgutils.intp_t))

    return types.intp(_MASK), generate_code


@jit_inline
def is_any_lane(mask: Mask) -> bool:
    """Return whether any lane is true."""
    return bool(find_first_lane(mask) < LANE_COUNT)


@intrinsic
def convert_bits_to_float(typing_context: Any, lanes: Any) -> Any:
    """Read each lane's bits as an int32, and return that integer's value."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(builder.bitcast(arguments[0], _INTEGERS), _FLOATS)

    return _LANES(_LANES), generate_code


@intrinsic
def convert_float_to_bits(typing_context: Any, lanes: Any) -> Any:
    """The inverse of `convert_bits_to_float`, for values that fit an int32."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fptosi(arguments[0], _INTEGERS), _FLOATS)

    return _LANES(_LANES), generate_code


@intrinsic
def floor_lanes(typing_context: Any, lanes: Any) -> Any:
    """Round each lane down to an integer."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _LanesType.generate_unary("floor", builder, *arguments)

    return _LANES(_LANES), generate_code
