"""A tag's log as evidence about the anchors: keyframes for the global search, and the joint refinement."""

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.core.round_batch import RoundBatch, select_rounds
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.positioning.solver_config import SolverConfig
from firstpath.self_calibration.anchors.range_graph import RangeGraph, SiteLayout
from firstpath.tracking.smoothing.batch import BatchConfig, BatchProblem
from firstpath.tracking.smoothing.factors import AnchorIndices, concatenate_factors, index_anchors
from firstpath.tracking.smoothing.solver import BatchSolver

MAX_ROUNDS_TIMES_ANCHORS = 1_000_000  # bounds the dense border; a longer log is decimated
MAX_ROUNDS = 30_000
KEYFRAME_COUNTS = 30, 150  # between these, two for each anchor
MIN_KEYFRAME_RANGES = 3
TYPICAL_TAG_HEIGHT_M = 1.2
ANNEALING_FACTORS = (4.0, 2.0)
TOLERANCE_M = 0.001


class TagLog:
    """Rounds of tags, with the anchors numbered as `anchor_ids`. Their positions in `rounds` are ignored."""

    def __init__(self, rounds: RoundBatch, anchor_ids: tuple[str, ...]) -> None:
        max_count = min(MAX_ROUNDS, MAX_ROUNDS_TIMES_ANCHORS // len(anchor_ids))
        if rounds.round_count > max_count:
            generator = np.random.default_rng(0)  # a stride could skip a tag
            rounds = select_rounds(
                rounds, np.sort(generator.choice(rounds.round_count, max_count, replace=False))
            )
        self.rounds, found = rounds, index_anchors(rounds)
        index_by_id = {name: index for index, name in enumerate(anchor_ids)}
        indices = np.array([*(index_by_id.get(name, -1) for name in found.ids), -1])
        self.range_likelihoods = DEFAULT_MODEL.predict_likelihoods(rounds.measurements)
        self._is_known = (indices[found.anchors] >= 0) & (
            (found.references < 0) | (indices[found.references] >= 0)
        )
        self._indices = AnchorIndices(
            anchor_ids, np.maximum(indices[found.anchors], 0), indices[found.references]
        )

    def add_keyframes(self, graph: RangeGraph) -> RangeGraph:
        """Return `graph` with a node for each of some rounds, chosen to differ as much as possible."""
        rounds, anchor_count = self.rounds, len(graph.positions)
        round_indices = rounds.compute_round_indices()
        rows = np.flatnonzero(self._is_known & np.isfinite(rounds.measurements.range_m))
        rows = rows[np.bincount(round_indices[rows], minlength=1)[round_indices[rows]] >= MIN_KEYFRAME_RANGES]
        if not len(rows):
            return graph
        candidates, candidate_indices = np.unique(round_indices[rows], return_inverse=True)
        ranges_m = np.full((len(candidates), anchor_count), np.nan)
        ranges_m[candidate_indices, self._indices.anchors[rows]] = rounds.measurements.range_m[rows]
        selected = candidates[
            _select_distant_rows(ranges_m, int(np.clip(2 * anchor_count, *KEYFRAME_COUNTS)))
        ]

        rows = rows[np.isin(round_indices[rows], selected)]
        edges = np.column_stack(
            [self._indices.anchors[rows], anchor_count + np.searchsorted(selected, round_indices[rows])]
        )
        positions, anchor_z = np.full((len(selected), 3), np.nan), np.median(graph.positions[:, 2])
        default_height_m = np.clip(TYPICAL_TAG_HEIGHT_M, anchor_z - 10.0, anchor_z)
        positions[:, 2] = (
            np.nan_to_num(rounds.heights[selected], nan=default_height_m)
            if rounds.anchors.shape[1] == 3
            else 0.0
        )
        return RangeGraph(
            np.vstack([graph.edges, edges]),
            np.vstack([graph.range_likelihoods, self.range_likelihoods[rows]]),
            np.vstack([graph.positions, positions]),
            np.append(graph.std_m, positions[:, 0]),
        )

    def refine_layout(self, graph: RangeGraph, layout: Floats) -> tuple[SiteLayout, BatchSolver]:
        """Estimate the anchors together with the whole trajectory, starting from `layout`."""
        site, config = SiteLayout(graph, layout), BatchConfig()
        solver_config = SolverConfig(
            None, None, config.common_bias_std_m, DEFAULT_MODEL.nlos_fraction
        ).to_array()
        initial = np.column_stack([layout, graph.positions[:, 2]])
        problem = BatchProblem(
            self._set_anchor_positions(initial),
            self.range_likelihoods,
            config,
            solver_config,
            anchor_indices=self._indices,
        )
        records = problem.factors.records
        factors = problem.factors._replace(
            anchors=site.nominal[records["anchor"]], other_anchors=site.nominal[records["other_anchor"]]
        )
        problem.factors, problem.site_scales = concatenate_factors(factors, site.pair_factors), site.scales
        solver = problem.make_solver()
        site.initialize_solver(solver)
        problem.run_iterations(solver, annealing_factors=ANNEALING_FACTORS, tolerance_m=TOLERANCE_M)
        return site, solver

    def _set_anchor_positions(self, positions: Floats) -> RoundBatch:
        rounds, indices = self.rounds, self._indices
        padded = np.vstack([positions, np.full(3, np.nan)])[:, : rounds.anchors.shape[1]]
        references = None if rounds.reference_anchors is None else padded[indices.references]
        return rounds._replace(
            anchors=padded[np.where(self._is_known, indices.anchors, -1)], reference_anchors=references
        )


def _select_distant_rows(ranges_m: Floats, count: int) -> Ints:
    """Return up to `count` rows, by farthest-point sampling. An anchor out of reach counts as far."""
    # A sample of the rows holds fewer outliers, which would be the first to be chosen.
    rows = np.arange(0, len(ranges_m), 1 + len(ranges_m) // (10 * count))
    features = np.nan_to_num(ranges_m[rows], nan=float(np.nanquantile(ranges_m[rows], 0.95)))
    distances, selected = np.full(len(rows), np.inf), []
    for _ in range(min(count, len(rows))):
        selected.append(index := int(np.argmax(distances)))
        distances = np.minimum(distances, np.linalg.norm(features - features[index], axis=1))
    return np.unique(rows[selected])
