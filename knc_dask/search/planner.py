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
from knc_dask.search.kernels.paths import PATH
from knc_dask.search.kernels.tiles import MOST_BYTE_FEATURES

_SORT_CYCLES = 70 * ROWS  # to send a strip's rows down a tree
_TRIAL_STRIPS = 8
_TRIAL_SHARE = 0.1  # of the work seen so far, the most that trying one more plan may cost


class Plan(NamedTuple):
    quantised: bool
    leaf_size: int | None  # None for a plain list


BYTE_LIST, FLOAT_LIST = Plan(True, None), Plan(False, None)
BYTE_TREE, FLOAT_TREE = Plan(True, 96), Plan(False, 32)


class Work(NamedTuple):
    """What the kernel counts, in its order."""

    strips: int
    panels: int
    packings: int
    boxes: int = 0
    hits: int = 0
    rechecks: int = 0
    estimates: int = 0


class Outcome(NamedTuple):
    cycles: float  # for a strip
    share: float  # of the cliques that it screens


class Planner:
    """Keeps an index's layouts, each packed when first needed, and what they cost."""

    def __init__(
        self, n_cliques: int, n_features: int, pack: Callable[[bool, int | None], Layout]
    ) -> None:
        self._n_cliques, self._n_features, self._pack = n_cliques, n_features, pack
        has_bytes = bool(PATH.dot) and n_features <= MOST_BYTE_FEATURES
        plans = [
            plan
            for plan in (BYTE_LIST, FLOAT_TREE, BYTE_TREE, FLOAT_LIST)
            if (has_bytes or not plan.quantised) and 3 * (plan.leaf_size or 0) < n_cliques
        ]
        self._hopes = {plan: self._hope(plan) for plan in plans}
        self._first_plan = min((p for p in plans if not p.leaf_size), key=self._hopes.__getitem__)
        self._layouts: dict[Plan, Layout] = {}
        self._outcomes: dict[tuple[int, ...], dict[Plan, Outcome]] = {}
        self._spent = 0.0
        self._lock = threading.Lock()

    def search(
        self,
        kind: tuple[int, ...],
        n_rows: int,
        n_rows_in_call: int,
        arrange: Callable[[Layout], np.ndarray],
        run: Callable[[Layout, np.ndarray], Work],
    ) -> None:
        """Search a block by the cheapest plan known, having tried any that might repay a trial.

        Queries of one `kind` cost alike. `arrange` orders the block's rows for a layout, and `run`
        searches the rows that an order lists.
        """
        n_strips = -(-n_rows // ROWS)
        orders: dict[Plan, np.ndarray] = {}

        def order_for(plan: Plan) -> np.ndarray:
            if plan not in orders:
                orders[plan] = arrange(self._layouts[plan])
            return orders[plan]

        def attempt(plan: Plan, order: np.ndarray) -> Outcome:
            return self._outcome(plan, run(self._layouts[plan], order))

        with self._lock:
            # Larger blocks sort into tighter strips, which prune better.
            known = self._outcomes.setdefault((*kind, n_rows.bit_length() // 2), {})
            plan = min(known, key=known.__getitem__, default=self._first_plan)
            self._prepare(plan)
            if not known and n_strips > 4 * _TRIAL_STRIPS:
                head, orders[plan] = np.split(order_for(plan), [_TRIAL_STRIPS * ROWS])
                known[plan] = attempt(plan, head)
            while known and (rival := self._next_trial(known, n_strips, n_rows_in_call)):
                self._prepare(rival)
                known[rival] = attempt(rival, _some_strips(order_for(rival)))
                plan = min(known, key=known.__getitem__)
        outcome = attempt(plan, order_for(plan))
        with self._lock:
            known[plan] = outcome
            self._spent += outcome.cycles * n_strips

    def _prepare(self, plan: Plan) -> None:
        if plan not in self._layouts:
            self._layouts[plan] = self._pack(*plan)

    def _next_trial(self, known: dict[Plan, Outcome], n_strips: int, n_rows: int) -> Plan | None:
        """An untried plan that could win, if the work so far can afford its trial."""
        m, d, best = self._n_cliques, self._n_features, min(known.values()).cycles
        budget = _TRIAL_SHARE * (self._spent + best * n_rows / ROWS)
        for plan, hope in self._hopes.items():
            if plan in known or hope > best:
                continue
            price = min(n_strips, _TRIAL_STRIPS) * 2 * best
            if plan.leaf_size:
                price += n_strips * _SORT_CYCLES
            if plan not in self._layouts:
                price += 5e5 + m * (d + 16) * (3 * math.log2(m) if plan.leaf_size else 4)
            # Two trees prune much alike, so one shows what can be hoped of the other.
            share = min((known[tried].share for tried in known if tried.leaf_size), default=0.0)
            if price < budget and self._hope(plan, share**2) < 0.9 * best:
                return plan
        return None

    def _hope(self, plan: Plan, share: float = 0.0) -> float:
        """A plan's cost on kind data, where a tree visits a few leaves or this `share` of them."""
        m = self._n_cliques
        n_leaves = max(2, round(share * m / plan.leaf_size)) if plan.leaf_size else 1
        n_panels = -(-n_leaves * (plan.leaf_size or m) // CENTERS)
        n_boxes, n_rechecks = 2 * (n_leaves - 1), ROWS // 2 * plan.quantised
        return self._outcome(plan, Work(1, n_panels, n_leaves, n_boxes, ROWS, n_rechecks)).cycles

    def _outcome(self, plan: Plan, work: Work) -> Outcome:
        """Cycles by a least-squares fit to timings. Only the ratios between plans matter."""
        d, n_screened = self._n_features, work.panels * CENTERS
        per_byte = 0.37 if PATH.short_sums else 0.28
        cycles = (
            n_screened * (per_byte * d + 7.5 if plan.quantised else 1.1 * d + 5.5)
            + work.packings * (14 * d + 50 if plan.quantised else d)
            + work.boxes * (6 * d + 75)
            + work.hits * 60
            + work.rechecks * (0.7 * d + 170)
            + work.estimates * (0.4 * d + 170)
        )
        fixed = ROWS * d + (_SORT_CYCLES if plan.leaf_size else 0)
        return Outcome(cycles / work.strips + fixed, n_screened / work.strips / self._n_cliques)


def _some_strips(order: np.ndarray) -> np.ndarray:
    """Whole strips from all over the order, since sorted rows differ from end to end."""
    step = len(order) // ROWS // _TRIAL_STRIPS
    if not step:
        return order
    return order[: _TRIAL_STRIPS * step * ROWS].reshape(-1, step, ROWS)[:, step // 2].flatten()
