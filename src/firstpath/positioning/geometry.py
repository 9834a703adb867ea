"""Closed-form geometry: intersections of ranges and of hyperbolas, and the plane of the anchors.

Vectors and symmetric matrices are tuples, which stay in registers.
"""

import math

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurement_function import Vector as Vector
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper, jit_inline

type Symmetric = tuple[float, float, float, float, float, float]  # xx, xy, xz, yy, yz, zz
type Plane = tuple[Vector, Vector, float]  # centre, upward unit normal, RMS distance of the anchors from it

COINCIDENCE_M = 1e-6
MIN_GUESS_OFFSET_M = 0.05  # keeps a guess off the anchors' line or plane, where every cost has a saddle point
MAX_NEGATIVE_RANGE_M, MAX_GUESS_RANGE_M = (
    1.0,
    1e4,
)  # roots beyond these are on the other branch, or at infinity
MAX_SUBSETS = 128
SQUARINGS = 6


@jit_inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit_inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@jit_inline
def add_scaled(point: Vector, direction: Vector, length: float) -> Vector:
    return (
        point[0] + length * direction[0],
        point[1] + length * direction[1],
        point[2] + length * direction[2],
    )


@jit_inline
def multiply_symmetric(m: Symmetric, v: Vector) -> Vector:
    return dot((m[0], m[1], m[2]), v), dot((m[1], m[3], m[4]), v), dot((m[2], m[4], m[5]), v)


@jit_inline
def adjugate(m: Symmetric) -> tuple[Symmetric, float]:
    """Return the adjugate and the determinant. Their ratio is the inverse."""
    xx, xy, xz, yy, yz, zz = m
    first, second, third = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    cofactors = first, second, third, xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
    return cofactors, xx * first + xy * second + xz * third


@jit_inline
def intersect_circles(separation_m: float, first_m2: float, second_m2: float) -> tuple[float, float]:
    """Return where two circles meet, along and across the line of centres, from their squared radii.

    Circles that do not meet give the middle of their closest approach.
    """
    along_m = 0.5 * (separation_m + (first_m2 - second_m2) / separation_m)
    across_m2 = first_m2 - along_m * along_m
    if across_m2 > 0.0:
        return along_m, max(math.sqrt(across_m2), MIN_GUESS_OFFSET_M)
    first_m, second_m = math.sqrt(max(first_m2, 0.0)), math.sqrt(max(second_m2, 0.0))
    edges_m = math.copysign(first_m, along_m) + math.copysign(second_m, along_m - separation_m)
    return 0.5 * (separation_m + edges_m), MIN_GUESS_OFFSET_M


@jit_inline
def _count_subsets(count: int, size: int) -> int:
    """The binomial coefficient, for a `size` of 2, 3 or 4."""
    pairs = count * (count - 1) // 2
    triples = pairs * (count - 2) // 3
    return pairs if size == 2 else triples if size == 3 else triples * (count - 3) // 4


@jit_helper
def _choose_subsets(values_m: Floats, count: int, size: int, max_subsets: int, subsets: Ints) -> int:
    """Write subsets of range(count) to the first `size` columns of `subsets`, and return their number.

    If there are more than `max_subsets`, those of the smallest `values_m` are taken most densely: an NLOS
    range is long, and so is a distant anchor's. The choice does not depend on the order of the anchors.
    """
    order, total = allocate_stack_array(np.int64, MAX_ANCHORS), _count_subsets(count, size)
    for i in range(count):
        order[i] = i
    for i in range(count):
        rank = 0
        for j in range(count):
            rank += (values_m[j] < values_m[i]) | ((values_m[j] == values_m[i]) & (j < i))
        order[rank] = i
    subset_count = min(total, max_subsets, MAX_SUBSETS)
    skipped_per_cube = (total - subset_count) / max(subset_count * subset_count * subset_count, 1)
    for subset in range(subset_count):
        number = subset + int(skipped_per_cube * subset * subset * subset)
        for column in range(size - 1, 0, -1):  # the combinatorial number system
            member, smaller, next_smaller = column, 0, 1
            while next_smaller <= number:
                member += 1
                smaller, next_smaller = next_smaller, _count_subsets(member + 1, column + 1)
            number -= smaller
            subsets[subset, column] = order[member]
        subsets[subset, 0] = order[number]
    return subset_count


@jit_helper
def fill_initial_guesses(anchors: Floats, distances_m: Floats, height: float, guesses: Floats) -> int:
    """Write intersections of ranges to `guesses`, shape (max_count, 3), and return their number.

    `anchors`, shape (n, 3), and `distances_m`, shape (n,), are finite. Each pair of circles at the known
    `height`, or each triple of spheres if it is NaN, gives two consecutive guesses that are mirror images.
    """
    estimates_z, subsets = math.isnan(height), allocate_stack_array(np.int64, MAX_SUBSETS, 4)
    size = 3 if estimates_z and len(anchors) > 2 else 2
    subset_count = _choose_subsets(distances_m, len(anchors), size, len(guesses) // 2, subsets)
    for subset in range(subset_count):
        a, b, c = subsets[subset, 0], subsets[subset, 1], subsets[subset, size - 1]
        origin = anchors[a, 0], anchors[a, 1], anchors[a, 2] if estimates_z else height
        x, y = anchors[b, 0] - origin[0], anchors[b, 1] - origin[1]
        z = anchors[b, 2] - origin[2] if estimates_z else 0.0
        first_m2, second_m2 = max(distances_m[a], 0.0) ** 2, max(distances_m[b], 0.0) ** 2
        if not estimates_z:
            first_m2 -= (anchors[a, 2] - height) ** 2
            second_m2 -= (anchors[b, 2] - height) ** 2
        if x * x + y * y < COINCIDENCE_M**2:
            x = COINCIDENCE_M
        separation_m = math.sqrt(x * x + y * y + z * z)
        axis = x / separation_m, y / separation_m, z / separation_m
        along_m, across_m = intersect_circles(separation_m, first_m2, second_m2)
        centre, normal = add_scaled(origin, axis, along_m), (-axis[1], axis[0], 0.0)
        if estimates_z:  # two spheres meet in a circle, and the third cuts that circle's plane in another
            third = anchors[c, 0] - centre[0], anchors[c, 1] - centre[1], anchors[c, 2] - centre[2]
            off_plane_m = dot(third, axis)
            third = add_scaled(third, axis, -off_plane_m)
            # The perturbation gives collinear anchors a direction, a level one.
            third = add_scaled(third, normal, COINCIDENCE_M / math.sqrt(dot(normal, normal)))
            separation_m = max(math.sqrt(dot(third, third)), COINCIDENCE_M)
            x, y, z = third[0] / separation_m, third[1] / separation_m, third[2] / separation_m
            third_m2 = max(distances_m[c], 0.0) ** 2 - off_plane_m**2
            along_m, across_m = intersect_circles(separation_m, across_m * across_m, third_m2)
            centre = add_scaled(centre, (x, y, z), along_m)
            normal = cross(axis, (x, y, z))
        for d in range(3):
            guesses[2 * subset, d] = centre[d] + across_m * normal[d]
            guesses[2 * subset + 1, d] = centre[d] - across_m * normal[d]
    return 2 * subset_count


@jit_inline
def _make_hyperbolic_equation(
    anchors: Floats, arrivals_m: Floats, height: float, i: int, origin: int
) -> tuple[Vector, float, float]:
    """Return b, e and c of b . p + e r = c, with the position p and range r relative to anchor `origin`."""
    x, y = anchors[i, 0] - anchors[origin, 0], anchors[i, 1] - anchors[origin, 1]
    z, difference_m = anchors[i, 2] - anchors[origin, 2], arrivals_m[i] - arrivals_m[origin]
    constant_m2 = 0.5 * (x * x + y * y + z * z - difference_m * difference_m)
    if math.isnan(height):
        return (x, y, z), difference_m, constant_m2
    return (x, y, 0.0), difference_m, constant_m2 - z * (height - anchors[origin, 2])


@jit_helper
def fill_hyperbolic_guesses(anchors: Floats, arrivals_m: Floats, height: float, guesses: Floats) -> int:
    """Write intersections of hyperbolas to `guesses`, shape (max_count, 3), and return their number.

    `arrivals_m`, shape (n,), are ranges with an unknown common offset. Three of them at the known `height`,
    or four if it is NaN, give linear equations whose solutions are a line in (p, r), even under coplanar
    anchors. The cone |p| = r cuts that line in up to two guesses; a line that misses gives its closest point.
    """
    estimates_z, subsets = math.isnan(height), allocate_stack_array(np.int64, MAX_SUBSETS, 4)
    count = 0
    for subset in range(
        _choose_subsets(arrivals_m, len(anchors), 3 + estimates_z, len(guesses) // 2, subsets)
    ):
        origin = subsets[subset, 0]
        b0, e0, c0 = _make_hyperbolic_equation(anchors, arrivals_m, height, subsets[subset, 1], origin)
        b1, e1, c1 = _make_hyperbolic_equation(anchors, arrivals_m, height, subsets[subset, 2], origin)
        b2, e2, c2 = (0.0, 0.0, 1.0), 0.0, height - anchors[origin, 2]
        if estimates_z:
            b2, e2, c2 = _make_hyperbolic_equation(anchors, arrivals_m, height, subsets[subset, 3], origin)

        # The least-norm solution (p, r), and the null vector (q, s).
        cofactors, determinant = adjugate((
            dot(b0, b0) + e0 * e0, dot(b0, b1) + e0 * e1, dot(b0, b2) + e0 * e2,
            dot(b1, b1) + e1 * e1, dot(b1, b2) + e1 * e2, dot(b2, b2) + e2 * e2,
        ))  # fmt: skip
        if not determinant > COINCIDENCE_M:
            continue
        w = multiply_symmetric(cofactors, (c0 / determinant, c1 / determinant, c2 / determinant))
        p, r = _combine_vectors(b0, b1, b2, w), dot((e0, e1, e2), w)
        q, s = (
            _combine_vectors(cross(b1, b2), cross(b2, b0), cross(b0, b1), (e0, e1, e2)),
            -dot(b0, cross(b1, b2)),
        )

        quadratic, linear = dot(q, q) - s * s, dot(p, q) - r * s
        discriminant = linear * linear - quadratic * (dot(p, p) - r * r)
        root = math.sqrt(max(discriminant, MIN_GUESS_OFFSET_M**2 * quadratic * quadratic / determinant))
        for sign in (-1.0, 1.0):
            step = (sign * root - linear) / quadratic
            if -MAX_NEGATIVE_RANGE_M < r + step * s < MAX_GUESS_RANGE_M:
                for d in range(3):
                    guesses[count, d] = anchors[origin, d] + p[d] + step * q[d]
                count += 1
    return count


@jit_inline
def _combine_vectors(a: Vector, b: Vector, c: Vector, weights: Vector) -> Vector:
    return (
        dot((a[0], b[0], c[0]), weights),
        dot((a[1], b[1], c[1]), weights),
        dot((a[2], b[2], c[2]), weights),
    )


@jit_helper
def fit_plane(anchors: Floats) -> Plane:
    """Return the least-squares plane of `anchors`, shape (n, 3).

    Collinear anchors get the most level plane that contains them.
    """
    count = len(anchors)
    centre = 0.0, 0.0, 0.0
    for i in range(count):
        centre = add_scaled(centre, (anchors[i, 0], anchors[i, 1], anchors[i, 2]), 1.0 / count)
    xx = xy = xz = yy = yz = zz = 0.0
    for i in range(count):
        x, y, z = anchors[i, 0] - centre[0], anchors[i, 1] - centre[1], anchors[i, 2] - centre[2]
        xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
    scatter = xx, xy, xz, yy, yz, zz

    # The normal is the dominant eigenvector of the scatter matrix's adjugate, found by repeated squaring.
    tie_break = 1e-10 * (xx + yy + zz) + COINCIDENCE_M**2
    power, _ = adjugate((xx + tie_break, xy, xz, yy + 2.0 * tie_break, yz, zz))
    for _ in range(SQUARINGS):
        scale = 1.0 / (power[0] + power[3] + power[5])
        xx, xy, xz = power[0] * scale, power[1] * scale, power[2] * scale
        yy, yz, zz = power[3] * scale, power[4] * scale, power[5] * scale
        a, b, c = (xx, xy, xz), (xy, yy, yz), (xz, yz, zz)
        power = dot(a, a), dot(a, b), dot(a, c), dot(b, b), dot(b, c), dot(c, c)
    normal = c if zz >= max(xx, yy) else b if yy >= xx else a
    normal = add_scaled(
        (0.0, 0.0, 0.0), normal, math.copysign(1.0 / math.sqrt(dot(normal, normal)), normal[2])
    )
    return centre, normal, math.sqrt(max(dot(normal, multiply_symmetric(scatter, normal)), 0.0) / count)
