"""Robust covariances: from summaries of scores to standard errors and the Wald test.

In the whitened basis the classical covariance is the identity, and a robust one is the matrix
`score_covariance`. Both are in units of the residual variance.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..backends.cuda.device import get_namespace
from ..inputs.column import Container
from ..inputs.group_index import (
    GroupIndex,
    GroupKeys,
    build_group_index,
    combine_indexes,
    describe_rows,
    list_key_columns,
)
from ..inputs.key_sets import index_keys, match_keys
from ..inputs.regression import RegressionInput
from ..model import ModelSpec, count_pairs, get_solution_layout, list_robust_fields
from .scores import (
    ScoreSummary,
    choose_lags,
    close_summary,
    compute_outer_products,
    list_triangle_indices,
    summarize_rows,
    summarize_series,
)
from .series import collapse_series, restore_axes

_RANK_TOLERANCE = 1e-12


def unpack_triangle(packed: np.ndarray, size: int, is_symmetric: bool = False) -> np.ndarray:
    """The matrices on the first two axes."""
    rows, columns = list_triangle_indices(size)
    matrix = get_namespace(packed).zeros((size, size, *packed.shape[1:]))
    matrix[rows, columns] = packed
    if is_symmetric:
        matrix[columns, rows] = packed
    return matrix


def compute_loadings(
    model: ModelSpec, whitening: np.ndarray, origins: np.ndarray, scale: np.ndarray | float
) -> np.ndarray:
    """Column j is the unit vector in the whitened basis along which coefficient j varies."""
    size = model.term_count + 1
    loadings = unpack_triangle(whitening, size)
    with np.errstate(all="ignore"):
        if model.degree > 1:
            for lowest in range(size - 1):  # The Taylor shift, by Horner's scheme.
                for power in range(size - 2, lowest - 1, -1):
                    loadings[:, power] -= loadings[:, power + 1] * (origins[0] * scale)
        elif size > 1:
            loadings[:, 0] -= (loadings[:, 1:] * origins).sum(axis=1)
        loadings /= np.maximum(abs(loadings).max(axis=0), np.finfo(float).tiny)
        return loadings / np.maximum(np.sqrt((loadings * loadings).sum(axis=0)), 1)


def build_clusters(inputs: RegressionInput, groups: GroupIndex | None) -> GroupIndex | None:
    """Clusters within the groups. Their keys are those of the groups and then their own."""
    options = inputs.options
    if options.clusters is None:
        return None
    columns = list_key_columns("clusters", options.clusters, options.data)
    if len(columns) > 2:
        raise ValueError(f"clusters must be one key column or a list of two, not {len(columns)}")
    rows = describe_rows(
        "y", inputs.row_count, inputs.labels[inputs.axis] if inputs.labels else None
    )
    clusters = build_group_index("clusters", columns, rows, "required", options.threads)
    clusters = clusters._replace(
        keys=tuple(level._replace(name=("cluster", i)) for i, level in enumerate(clusters.keys))
    )
    return clusters if groups is None else combine_indexes(groups, clusters, options.threads)


def _sum_clusters(
    sums: np.ndarray, keys: GroupKeys, fits: np.ndarray | None, fit_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The outer products of the clusters' sums, and the number of clusters with a row, by fit.

    `sums` has the axes (element, series, cluster), and `fits` has the group of each cluster.
    """
    if keys:
        index = index_keys(keys)
        clusters, count = index.get_row_groups(), index.group_count
        sums = np.array(
            [[np.bincount(clusters, row, count) for row in element] for element in sums]
        ).reshape(*sums.shape[:2], count)
        if fits is not None:
            fits, previous = np.empty(count, np.int64), fits
            fits[clusters] = previous
    if fits is None:
        scores = sums[:-1].transpose(2, 0, 1)
        return compute_outer_products(scores, scores), (sums[-1] > 0).sum(axis=-1)
    scores = sums[:-1, 0][None]
    products = [np.bincount(fits, row, fit_count) for row in compute_outer_products(scores, scores)]
    return np.array(products, float), np.bincount(fits, sums[-1, 0] > 0, fit_count)


def compute_score_covariance(
    model: ModelSpec,
    summary: ScoreSummary,
    solutions: np.ndarray,
    lags: np.ndarray,
    group_keys: GroupKeys = (),
) -> np.ndarray:
    """The slots of `score_covariance` and then `test_dof`, for solutions of axes (slot, fit)."""
    offsets = get_solution_layout(model).offsets
    count = solutions[offsets["n"]]
    dof = (
        solutions[offsets["dof"]]
        if "dof" in offsets
        else np.maximum(count - model.coefficient_count, 0)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        if model.cov_type != "cluster":
            factor = count / dof / (lags + 1) if model.cov_type in ("HC1", "HAC") else 1.0
            return np.vstack([close_summary(summary, lags).sums * factor, dof])
        shared, cluster_keys = summary.keys[: len(group_keys)], summary.keys[len(group_keys) :]
        fits = match_keys(group_keys, shared) if group_keys else None
        # Two ways count each clustering, less their intersection (Cameron, Gelbach and Miller
        # 2011).
        clusterings = (
            [(1, ())]
            if len(cluster_keys) == 1
            else [(1, (*shared, cluster_keys[0])), (1, (*shared, cluster_keys[1])), (-1, ())]
        )
        total, min_cluster_count = np.zeros((count_pairs(model.term_count + 1), len(count))), np.inf
        for sign, keys in clusterings:
            products, cluster_count = _sum_clusters(summary.sums, keys, fits, len(count))
            total += (
                sign
                * products
                * np.where(cluster_count > 1, cluster_count / (cluster_count - 1), np.nan)
            )
            min_cluster_count = np.minimum(min_cluster_count, cluster_count)
        return np.vstack([total * ((count - 1) / dof), np.maximum(min_cluster_count - 1, 0)])


def _compute_wald_statistic(
    model: ModelSpec, fields: dict[str, np.ndarray], covariance: np.ndarray
) -> np.ndarray:
    """NaN if the covariance of the slopes is singular, or if an implicit constant is among them."""
    size = model.term_count + 1
    whitening = unpack_triangle(fields["whitening"], size)
    effects, is_fitted = fields["local"].copy(), whitening[range(size), range(size)] != 0
    for row in range(size - 1, 0, -1):
        effects[row] = np.where(is_fitted[row], effects[row] / whitening[row, row], 0)
        effects[:row] -= whitening[row, :row] * effects[row]
    matrices = (covariance + np.eye(size)[..., None] * ~is_fitted)[1:, 1:].transpose(2, 0, 1)
    is_valid = np.isfinite(matrices).all(axis=(1, 2)) & (
        fields["model_dof"][0] == is_fitted[1:].sum(axis=0)
    )
    values, vectors = np.linalg.eigh(np.where(is_valid[:, None, None], matrices, np.eye(size - 1)))
    projections = np.einsum("fij,if->fj", vectors, effects[1:] / fields["residual_std"])
    is_valid &= (values > _RANK_TOLERANCE * values[:, -1:]).all(axis=1)
    statistic = np.where(
        is_valid, (projections**2 / values).sum(axis=1) / fields["model_dof"][0], np.nan
    )
    return np.where(fields["residual_std"][0] == 0, fields["f_statistic"][0], statistic)


def apply_score_covariance(
    model: ModelSpec, solutions: np.ndarray, robust_slots: np.ndarray
) -> np.ndarray:
    """Solutions of the axes (slot, fit) with the robust fields, errors and F statistic."""
    layout, solutions = (
        get_solution_layout(model, list_robust_fields(model)),
        np.vstack([solutions, robust_slots]),
    )
    fields = {name: solutions[layout.get_slots(name)] for name in layout.fields}
    covariance = unpack_triangle(fields["score_covariance"], model.term_count + 1, True)
    loadings = compute_loadings(
        model, fields["whitening"], fields["origins"], fields.get("scale", [1.0])[0]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.sqrt((loadings * np.einsum("ijf,jkf->ikf", covariance, loadings)).sum(axis=0))
        fields["intercept_stderr"] *= ratios[:1]
        fields["slopes_stderr"] *= ratios[1:]
        if "f_statistic" in fields and model.term_count:
            fields["f_statistic"][0] = _compute_wald_statistic(model, fields, covariance)
    return solutions


def summarize_chunk(
    inputs: RegressionInput,
    solutions: np.ndarray,
    groups: GroupIndex | None,
    clusters: GroupIndex | None,
) -> ScoreSummary:
    """For some of the rows of fits whose solutions, of axes (slot, fit), are known."""
    lags = choose_lags(inputs.model, solutions, inputs.options.max_lags)
    if not inputs.shape[1:]:
        return summarize_rows(inputs, solutions, lags, groups, clusters)
    summaries = [
        summary for _, summary in summarize_series(inputs, solutions, lags, clusters, False)
    ]
    first = summaries[0]
    arrays: dict[str, Container] = {
        "sums": np.concatenate([summary.sums for summary in summaries], 1)
    }
    for name in () if first.head is None else ("head", "tail", "counts"):
        arrays[name] = np.concatenate([getattr(summary, name) for summary in summaries], -1)
    return first._replace(**arrays)


class SolvedFits(NamedTuple):
    """The outcome of the first pass. `solutions` has the axes (slot, fit)."""

    model: ModelSpec
    keys: GroupKeys
    solutions: np.ndarray


def adapt_to_chunk(
    fits: SolvedFits, groups: GroupIndex | None, offsets: np.ndarray | float
) -> tuple[GroupIndex | None, np.ndarray]:
    """The chunk's groups numbered as the fits are, and the solutions for the chunk's own x.

    If the chunk counts its x from 0, `offsets` has the rows of each fit before the chunk.
    """
    if groups is not None:
        groups = groups._replace(
            lookup=np.append(match_keys(fits.keys, groups.keys), -1)[groups.lookup], keys=fits.keys
        )
    solutions = fits.solutions.reshape(len(fits.solutions), -1).copy()
    solutions[get_solution_layout(fits.model).offsets["origins"]] -= offsets
    return groups, solutions.reshape(fits.solutions.shape)


def summarize_stream_chunk(
    inputs: RegressionInput,
    groups: GroupIndex | None,
    fits: SolvedFits,
    offsets: np.ndarray | float,
) -> ScoreSummary | None:
    if not inputs.row_count:
        return None
    if inputs.model.layout.size != fits.model.layout.size or (
        groups is None and math.prod(inputs.shape[1:]) != fits.solutions.shape[1]
    ):
        raise ValueError("the chunks have other columns in the second pass than in the first")
    groups, solutions = adapt_to_chunk(fits, groups, offsets)
    model = fits.model._replace(variance=inputs.model.variance)
    return summarize_chunk(
        inputs.replace(model=model), solutions, groups, build_clusters(inputs, groups)
    )


def finish_robust_errors(fits: SolvedFits, summary: ScoreSummary, lags: np.ndarray) -> np.ndarray:
    model, keys, solutions = fits
    return apply_score_covariance(
        model, solutions, compute_score_covariance(model, summary, solutions, lags, keys)
    )


def add_robust_errors(
    inputs: RegressionInput,
    solutions: np.ndarray,
    groups: GroupIndex | None,
    clusters: GroupIndex | None,
) -> np.ndarray:
    """Run the second pass over rows in memory."""
    model, (collapsed, order) = inputs.model, collapse_series(inputs)
    batch_shape = solutions.shape[1:]
    flat = np.ascontiguousarray(solutions.transpose(0, *order) if order else solutions).reshape(
        len(solutions), math.prod(batch_shape)
    )
    lags = choose_lags(model, flat, inputs.options.max_lags)
    robust_slots = np.empty((count_pairs(model.term_count + 1) + 1, len(lags)))
    if order:
        for fits, summary in summarize_series(collapsed, flat, lags, clusters, True):
            robust_slots[:, fits] = compute_score_covariance(
                model, summary, flat[:, fits], lags[fits]
            )
    elif len(lags):
        summary = summarize_rows(inputs, flat, lags, groups, clusters)
        robust_slots = compute_score_covariance(
            model, summary, flat, lags, () if groups is None else groups.keys
        )
    flat = apply_score_covariance(model, flat, robust_slots)
    return (
        restore_axes(flat, inputs.shape, order) if order else flat.reshape(len(flat), *batch_shape)
    )
