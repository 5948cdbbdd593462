"""Choosing the tile, and whether to prune, from the work that each choice is seen to take.

Every choice gives the same answer. Costs come from counted work and not from a clock, so the
choice does not depend on the machine's load.
"""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knc_dask.search.kernels.lanes import ROWS
from knc_dask.search.kernels.layout import CENTERS, Layout
from knc_dask.search.kernels.screen import (
    BOXES,
    HAS_BYTES,
    HITS,
    PACKINGS,
    PANELS,
    RECHECKS,
    STRIPS,
    Query,
)

_TRIAL_STRIPS = 12
_TRIAL_SHARE = 0.15  # of the work seen so far, the most that trying one more plan may cost


class Plan(NamedTuple):
    quantised: bool
    leaf_size: int | None  # None for a plain list


class Planner:
    """Keeps an index's layouts, each packed when first needed, and what they cost."""

    def __init__(
        self, n_cliques: int, n_features: int, pack: Callable[[bool, int | None], Layout]
    ) -> None:
        self._n_cliques, self._n_features, self._pack = n_cliques, n_features, pack
        self._layouts: dict[Plan, Layout] = {}
        self._costs: dict[tuple[int, ...], dict[Plan, float]] = {}
        self._spent = 0.0
        self._lock = threading.Lock()
        # With very few features or cliques, quantising a row costs more than it saves.
        self._first_plan = Plan(HAS_BYTES and n_features > 6 and n_cliques > 12, None)

    def search(
        self,
        query: Query,
        n_rows: int,
        n_rows_in_call: int,
        arrange: Callable[[Layout], np.ndarray],
        run: Callable[[Layout, np.ndarray], np.ndarray],
    ) -> None:
        """Search a block by the cheapest plan known, having tried any that might repay a trial.

        `arrange` orders the block's rows for a layout. `run` searches those in an order, and
        returns the counts of its work.
        """
        n_strips = -(-n_rows // ROWS)
        orders: dict[Plan, np.ndarray] = {}

        def cost_of(plan: Plan, is_trial: bool) -> float:
            layout = self._layouts[plan]
            if plan not in orders:
                orders[plan] = arrange(layout)
            order = orders[plan]
            if is_trial and n_strips > _TRIAL_STRIPS:
                strips = order[: n_rows - n_rows % ROWS].reshape(-1, ROWS)
                order = strips[:: n_strips // _TRIAL_STRIPS].flatten()
            return self._strip_cost(plan, run(layout, order).tolist())

        with self._lock:
            # Larger blocks sort into tighter strips, which prune better.
            costs = self._costs.setdefault((query.k, query.n_classes, n_rows.bit_length() // 2), {})
            plan = min(costs, key=costs.__getitem__, default=self._first_plan)
            self._prepare(plan)
            if not costs and n_strips > 4 * _TRIAL_STRIPS:
                costs[plan] = cost_of(plan, True)
            while costs and (rival := self._next_trial(costs, n_strips, n_rows_in_call)):
                self._prepare(rival)
                costs[rival] = cost_of(rival, True)
                plan = min(costs, key=costs.__getitem__)
        cost = cost_of(plan, False)
        with self._lock:
            costs[plan] = cost
            self._spent += cost * n_strips

    def _prepare(self, plan: Plan) -> None:
        if plan not in self._layouts:
            self._layouts[plan] = self._pack(*plan)

    def _next_trial(self, costs: dict[Plan, float], n_strips: int, n_rows: int) -> Plan | None:
        """An untried plan that could beat the best, and whose trial the work so far can afford."""
        best = min(costs.values())
        budget = _TRIAL_SHARE * (self._spent + best * n_rows / ROWS)
        m, d = self._n_cliques, self._n_features
        plans = [Plan(self._first_plan.quantised, 96 if self._first_plan.quantised else 24)]
        if self._first_plan.quantised:
            plans += [Plan(False, None), Plan(False, 48)]
        for plan in plans:
            if plan in costs or 3 * (plan.leaf_size or 0) > m:
                continue
            # A tree that prunes well visits a few leaves; one that does not, all of them.
            n_panels = -(-min(m, 3 * (plan.leaf_size or m)) // CENTERS)
            hope = self._strip_cost(plan, [1, n_panels, 1, 0, 0, 0])
            if plan == Plan(False, 48) and HAS_BYTES and not self._bytes_fail(costs):
                continue
            price = min(n_strips, _TRIAL_STRIPS) * 2 * best
            if plan not in self._layouts:
                price += 3e5 + m * (d + 16) * (1.5 * math.log2(m) if plan.leaf_size else 3)
            if hope < 0.8 * best and price < budget:
                return plan
        return None

    def _bytes_fail(self, costs: dict[Plan, float]) -> bool:
        return Plan(False, None) in costs

    def _strip_cost(self, plan: Plan, counts: list[int]) -> float:
        """Rough cycles for a strip. A vector instruction on a whole strip takes about one."""
        d = self._n_features
        per_center, per_packing = (d / 4 + 5, 7 * d) if plan.quantised else (d + 5, 2 * d)
        cycles = (
            counts[PANELS] * CENTERS * per_center
            + counts[PACKINGS] * (per_packing + 150)
            + counts[BOXES] * (2.5 * d + 40)
            + counts[HITS] * 8
            + counts[RECHECKS] * (0.5 * d + 60)
        )
        return cycles / counts[STRIPS] + (ROWS * 40 if plan.leaf_size else 0)
