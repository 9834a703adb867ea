"""Symmetric 4 x 4 systems in (x, y, z, offset), one in each SIMD lane, held in tuples."""

from firstpath.positioning.least_squares.lane_table import Mode
from firstpath.utils.jit.decorators import jit_inline
from firstpath.utils.jit.simd import Lanes

type State = tuple[Lanes, Lanes, Lanes, Lanes]  # x, y, z and the offset b
type Matrix = tuple[Lanes, ...]  # xx, xy, yy, xz, yz, zz, xb, yb, zb, bb

MIN_PIVOT = 1e-18


@jit_inline
def add_scaled_state(state: State, direction: State, factor: Lanes, mode: Mode) -> State:
    x, y, z, b = state
    if mode.estimates_z:
        z += factor * direction[2]
    if mode.has_offset:
        b += factor * direction[3]
    return x + factor * direction[0], y + factor * direction[1], z, b


@jit_inline
def compute_dot_product(left: State, right: State, mode: Mode) -> Lanes:
    product = left[0] * right[0] + left[1] * right[1]
    if mode.estimates_z:
        product += left[2] * right[2]
    if mode.has_offset:
        product += left[3] * right[3]
    return product


@jit_inline
def add_outer_product(matrix: Matrix, v: State, factor: Lanes, mode: Mode) -> Matrix:
    """Return matrix + factor v v'."""
    xx, xy, yy, xz, yz, zz, xb, yb, zb, bb = matrix
    x, y = factor * v[0], factor * v[1]
    if mode.estimates_z:
        xz, yz, zz = xz + x * v[2], yz + y * v[2], zz + factor * v[2] * v[2]
    if mode.has_offset:
        b = factor * v[3]
        xb, yb, bb = xb + b * v[0], yb + b * v[1], bb + b * v[3]
        if mode.estimates_z:
            zb += b * v[2]
    return xx + x * v[0], xy + x * v[1], yy + y * v[1], xz, yz, zz, xb, yb, zb, bb


@jit_inline
def solve_system(matrix: Matrix, diagonal: State, right: State, mode: Mode) -> tuple[State, Lanes]:
    """Solve (matrix + diag(diagonal)) v = right by LDL'; return v and the least pivot.

    An infinite diagonal entry fixes its unknown at 0. Pivots are replaced by their absolute values, which
    turns a Newton step into a descent direction where the curvature is negative.
    """
    xx, xy, yy, xz, yz, zz, xb, yb, zb, bb = matrix
    xx, yy, zz, bb = xx + diagonal[0], yy + diagonal[1], zz + diagonal[2], bb + diagonal[3]
    x, y, z, b = right
    if mode.has_offset:
        inverse = 1.0 / (abs(bb) + MIN_PIVOT)
        bx, by, bz = xb * inverse, yb * inverse, zb * inverse
        xx, xy, yy = xx - bx * xb, xy - bx * yb, yy - by * yb
        xz, yz, zz = xz - bx * zb, yz - by * zb, zz - bz * zb
        x, y, z = x - bx * b, y - by * b, z - bz * b
        xb, yb, zb, b = bx, by, bz, b * inverse
    x_inverse = 1.0 / (abs(xx) + MIN_PIVOT)
    yx = xy * x_inverse
    yy, y = yy - yx * xy, y - yx * x
    y_inverse = 1.0 / (abs(yy) + MIN_PIVOT)
    min_pivot = min(xx, yy)
    if mode.estimates_z:
        zx, yz = xz * x_inverse, yz - yx * xz
        zy = yz * y_inverse
        zz = zz - zx * xz - zy * yz
        z = (z - zx * x - zy * y) / (abs(zz) + MIN_PIVOT)
        x, y, min_pivot = x - xz * z, y - yz * z, min(min_pivot, zz)
    y *= y_inverse
    x = x * x_inverse - yx * y
    if mode.has_offset:
        b, min_pivot = b - xb * x - yb * y - zb * z, min(min_pivot, bb)
    return (x, y, z, b), min_pivot
