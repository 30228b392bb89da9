"""Estimates of a sparse method's memory and time. A header does not show fill, so they assume a 2-D mesh."""

import math

from cusolve_cli.options import Options
from cusolve_cli.plan.facts import Facts, Step

# A value, and its index in the matrix and in the transposed pattern.
_INDEX_BYTES = 16
_VECTORS = 12
_VECTORS_A_VALUE = 8
_CG_STEPS = 400
_SUBSPACE_PRODUCTS = 2000
_SECONDS_AN_ENTRY = 1.1e-9
_SECONDS_A_FACTOR_ENTRY = 9e-8


def _factor_entries(facts: Facts, step: Step) -> float:
    if step.method not in ("lu", "refactor") and step.variant != "shift-invert":
        return 0
    fill = 1 if step.variant == "saved" else 0.75 * math.log2(max(facts.shape))
    return min((facts.entries or 0) * fill, (facts.shape[1] + facts.shape[2]) ** 2)


def member_bytes(facts: Facts, options: Options, step: Step) -> int:
    value = 16 if facts.dtype.kind == "c" else 8
    columns = 0 if options.mass else facts.second_columns
    vectors = _VECTORS + _VECTORS_A_VALUE * (columns + (options.selected_count or 0))
    vectors += 100 * (options.selected_count is not None)
    matrices = 2 * (facts.entries or 0) * (value + _INDEX_BYTES) * (1 + options.mass)
    return int(matrices + _factor_entries(facts, step) * (value + 4) + vectors * max(facts.shape) * value)


def cpu_seconds(facts: Facts, options: Options, step: Step) -> float:
    """For the whole run, if it has many inputs like this one."""
    product = _SECONDS_AN_ENTRY * ((facts.entries or 0) + 5 * max(facts.shape))
    products = {"cg": _CG_STEPS * facts.second_columns, "subspace": _SUBSPACE_PRODUCTS}.get(step.method, 10)
    factoring = 0 if step.variant == "saved" else _SECONDS_A_FACTOR_ENTRY * _factor_entries(facts, step)
    return facts.count * (products * product + factoring)
