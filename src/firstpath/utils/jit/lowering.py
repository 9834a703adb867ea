"""Shorter LLVM IR for a kernel's commonest operations: indexing, loops over ranges, `min` and `max`.

Numba spends about 45 instructions on an index and 100 on a loop, which LLVM then has to remove. With bounds
checking, indices and loops keep Numba's own code.
"""

import operator
from typing import Any

from numba.core import cgutils, ir, lowering, typed_passes, types
from numba.core.compiler_machinery import register_pass
from numba.cpython.builtins import do_minmax


def get_extremum_comparison(function_type: Any, argument_types: Any) -> Any:
    """For `min` or `max` of numbers, return its operator. Numba would compile each signature apart."""
    if len(argument_types) < 2 or not all(isinstance(type_, types.Number) for type_ in argument_types):
        return None
    function = getattr(function_type, "typing_key", None)
    return operator.lt if function is min else operator.gt if function is max else None


class _KernelLower(lowering.Lower):
    def lower_getitem(self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if (pointer := self._get_element_pointer(array, index)) is None:
            return super().lower_getitem(result_type, expression, array, index, signature)
        dtype = self.typeof(array.name).dtype
        element = self.context.unpack_value(self.builder, dtype, pointer)
        return self.context.cast(self.builder, element, dtype, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if (pointer := self._get_element_pointer(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        dtype = self.typeof(array.name).dtype
        element = self.context.cast(self.builder, self.loadvar(value.name), self.typeof(value.name), dtype)
        return self.context.pack_value(self.builder, dtype, element, pointer)

    def lower_binop(self, result_type: Any, expression: Any, operation: Any) -> Any:
        if operation not in (operator.pow, operator.ipow):  # no other has a variant for a constant operand
            expression.static_lhs = expression.static_rhs = ir.UNDEFINED
        return super().lower_binop(result_type, expression, operation)

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        if expression.op in ("pair_first", "pair_second"):
            pair = self.loadvar(expression.value.name)
            return self.builder.extract_value(pair, int(expression.op == "pair_second"))
        if expression.op in ("getiter", "iternext") and not self.context.enable_boundscheck:
            operand_type = self.typeof(expression.value.name)
            if operand_type == types.range_state64_type:
                return self._start_range(self.loadvar(expression.value.name), result_type)
            if operand_type == types.range_iter64_type:
                return self._advance_range(self.loadvar(expression.value.name), result_type)
        return super().lower_expr(result_type, expression)

    def lower_call(self, result_type: Any, expression: Any) -> Any:
        signature = self.fndesc.calltypes[expression]
        if not (comparison := get_extremum_comparison(self.typeof(expression.func.name), signature.args)):
            return super().lower_call(result_type, expression)
        values = [self.loadvar(argument.name) for argument in expression.args]
        extremum = do_minmax(self.context, self.builder, signature.args, values, comparison)
        return self.context.cast(self.builder, extremum, signature.return_type, result_type)

    def alloca_lltype(self, name: str, value_type: Any, datamodel: Any = None) -> Any:
        """Numba also has LLVM parse the type, for debug information that kernels do not have."""
        return cgutils.alloca_once(self.builder, value_type, name=name, zfill=False)

    def _get_element_pointer(self, array: Any, index: Any) -> Any:
        """Return None unless `index` is one signed integer for each axis of an aligned, C-ordered array."""
        builder, array_type, index_type = self.builder, self.typeof(array.name), self.typeof(index.name)
        is_tuple = isinstance(index_type, types.BaseTuple)
        index_types = tuple(index_type) if is_tuple else (index_type,)
        if self.context.enable_boundscheck or not (
            isinstance(array_type, types.Array)
            and (array_type.layout, array_type.ndim, array_type.aligned) == ("C", len(index_types), True)
            and all(types.unliteral(type_) == types.intp for type_ in index_types)
        ):
            return None
        structure, indices = self.loadvar(array.name), self.loadvar(index.name)
        get_field = self.context.data_model_manager[array_type].get_field_position
        offset = None
        for axis, position in enumerate(cgutils.unpack_tuple(builder, indices) if is_tuple else [indices]):
            size = builder.extract_value(structure, [get_field("shape"), axis])
            is_negative = builder.icmp_signed("<", position, position.type(0))
            position = builder.select(is_negative, builder.add(position, size), position)
            offset = position if offset is None else builder.add(builder.mul(offset, size), position)
        return builder.gep(builder.extract_value(structure, get_field("data")), [offset])

    def _start_range(self, state: Any, iterator_type: Any) -> Any:
        """A count of 0 or less is an empty range. The step must not be 0."""
        builder = self.builder
        start, stop, step = cgutils.unpack_tuple(builder, state, 3)
        sign = builder.select(builder.icmp_signed(">", step, step.type(0)), step.type(1), step.type(-1))
        count = builder.sdiv(builder.add(builder.sub(stop, start), builder.sub(step, sign)), step)
        fields = (
            cgutils.alloca_once_value(builder, start),
            stop,
            step,
            cgutils.alloca_once_value(builder, count),
        )
        return self.context.make_tuple(builder, iterator_type, fields)

    def _advance_range(self, iterator: Any, pair_type: Any) -> Any:
        builder = self.builder
        value_pointer, _, step, count_pointer = cgutils.unpack_tuple(builder, iterator, 4)
        value, count = builder.load(value_pointer), builder.load(count_pointer)
        builder.store(builder.add(value, step), value_pointer)
        builder.store(builder.sub(count, count.type(1), flags=["nsw"]), count_pointer)
        return self.context.make_tuple(
            builder, pair_type, (value, builder.icmp_signed(">", count, count.type(0)))
        )


@register_pass(mutates_CFG=True, analysis_only=False)
class KernelLowering(typed_passes.NativeLowering):
    _name = "kernel_lowering"
    lowering_class = _KernelLower
