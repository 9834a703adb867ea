"""A digest of everything that a kernel can reach: bytecode, constants, globals and callees.

The digest follows objects, not import statements, so it does not depend on how an import is spelled.
Comments, docstrings, annotations and line numbers are not part of it.
"""

import dis
import enum
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

import numpy as np
from numba import types

# Objects of these packages are identified by name. The cache adds the versions.
_LIBRARIES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy", "scipy"}
_LOAD_CONST = dis.opmap["LOAD_CONST"]
_IGNORED_OPCODES = {dis.opmap["CACHE"], dis.opmap["NOP"]}


def compute_digest(*roots: object) -> str:
    """Return a hexadecimal SHA-256 digest of `roots` and of all the code and data that they reference."""
    return hashlib.sha256("\0".join(_iter_tokens(roots, (), {})).encode()).hexdigest()


def _iter_tokens(value: object, names: tuple[str, ...], visited: dict[object, int]) -> Iterator[str]:
    """Serialize `value`. `names` are the attributes that the referencing code may read from a module."""
    children: object = ()
    match value:
        case None | bool() | int() | float() | str() | bytes() if not isinstance(value, enum.Enum):
            yield repr(value)
            return
        case types.BaseTuple():  # the name of a named tuple's type omits its fields
            children = getattr(value, "instance_class", None), *value.types
        case np.ndarray():
            children = value.dtype, value.shape, value.tobytes()
        case tuple() | list():
            yield f"{getattr(value, '_fields', '')}{len(value)}"
            for element in value:
                yield from _iter_tokens(element, names, visited)
            return
        case set() | frozenset():
            children = sorted(map(repr, value))
        case dict():
            children = list(value.items())
        case ModuleType() if _is_library(value.__name__):
            children = value.__name__
        case ModuleType() | FunctionType() | type() if (value, names) in visited or value in visited:
            children = visited.get(value)
        case ModuleType():
            visited[value, names] = len(visited)
            children = [vars(value)[name] for name in names if name in vars(value)]
        case FunctionType() | type() if not _is_library(value.__module__):
            visited[value] = len(visited)
            children, names = _list_members(value) if isinstance(value, type) else _list_references(value)
        case _ if hasattr(value, "__wrapped__"):  # a dispatcher or an intrinsic
            children = value.__wrapped__
        case _ if hasattr(value, "__qualname__"):
            children = getattr(value, "__module__", None), value.__qualname__
        case _:
            children = repr(value)
    yield type(value).__name__
    yield from _iter_tokens(children, names, visited)


def _is_library(module_name: str) -> bool:
    return module_name.partition(".")[0] in _LIBRARIES


def _list_members(class_: type) -> tuple[object, tuple[str, ...]]:
    """The fields of a named tuple, the members of an enumeration, or else the methods and nested classes."""
    if issubclass(class_, enum.Enum):
        return [(member.name, member.value) for member in class_], ()
    if issubclass(class_, tuple):
        attributes = "__module__", "__qualname__", "_fields", "_field_defaults"
        return [getattr(class_, name, None) for name in attributes], ()
    members = [member for name, member in vars(class_).items() if callable(member) and "annotate" not in name]
    return (class_.__bases__, members), ()


def _list_references(function: FunctionType) -> tuple[object, tuple[str, ...]]:
    """A function's code, decorator, defaults, closure and globals, and the names that its code uses."""
    code_digest, names = _summarize_code(function.__code__)
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    global_values = [function.__globals__[name] for name in names if name in function.__globals__]
    options = getattr(function, "jit_options", None)
    return (code_digest, options, function.__defaults__, closure, global_values), names


@functools.cache
def _summarize_code(code: CodeType) -> tuple[str, tuple[str, ...]]:
    """A digest of `code` and its nested functions, and the global and attribute names that they use."""
    names = code.co_names
    instructions: list[object] = [names, inspect.getargs(code).args]
    for opcode, argument in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if opcode == _LOAD_CONST and len(code.co_consts) <= 256:
            constant = code.co_consts[argument]  # by value: a docstring shifts the indices
            instructions.append("code" if isinstance(constant, CodeType) else compute_digest(constant))
        elif opcode not in _IGNORED_OPCODES:
            instructions.append(opcode << 8 | argument)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            nested_digest, nested_names = _summarize_code(constant)
            instructions.append(nested_digest)
            names += nested_names
        elif len(code.co_consts) > 256:  # an index takes several instructions
            instructions.append(compute_digest(constant))
    return hashlib.sha256(repr(instructions).encode()).hexdigest(), names
