"""Ask each side what an experiment comes to, and shrink it to the budget."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlharness_core.checking.gather.experiment_side import ENV_STEPS_FILE, PLAN_FILE
from rlharness_core.checking.gather.setup import CheckSetup, RunOrder, StartAgainError
from rlharness_core.checking.model.evidence import SideError
from rlharness_core.checking.model.orders import Conditions
from rlharness_core.checking.model.trace import Trace
from rlharness_core.records.progress import note

Plans = Mapping[str, Mapping[str, Any]]
"""By side, the resolved `settings` and the trainer's `plan`."""

FEWEST_UPDATES = 3
"""A schedule needs a start, a middle and an end."""
SLACK = 4
"""A shrunk run ends by itself. Only at this multiple of the budget is it cut."""


def plan_sides(setup: CheckSetup) -> Plans:
    conditions = Conditions(0, 1)
    orders = [RunOrder("base", conditions, 1), RunOrder("head", conditions, 1)]
    try:
        runs = setup.run_all(orders, "plan")
    except StartAgainError:
        return plan_sides(setup)
    plans = {}
    for run in runs:
        if not (run.folder / PLAN_FILE).exists():
            raise SideError(f"the {run.side.label} exited while its trainer was imported")
        plans[run.side.label] = json.loads((run.folder / PLAN_FILE).read_text())
    for message in plans["head"]["notes"]:
        note(message)
    return plans


def shrunk_by_plan(setup: CheckSetup, plans: Plans) -> CheckSetup:
    """Shrink an experiment whose base says how many optimizer steps it will take."""
    plan = plans["base"]["plan"]
    steps, updates = plan.get("optimizer_steps"), plan.get("updates")
    if not isinstance(steps, int | float) or steps <= setup.request.budget:
        return setup
    fraction = setup.request.budget / steps
    if isinstance(updates, int) and updates:
        fraction = max(math.floor(fraction * updates), FEWEST_UPDATES) / updates
    return _shrunk(setup, plans, fraction)


def shrunk_by_trace(setup: CheckSetup, plans: Plans, base: Trace) -> CheckSetup | None:
    """Shrink an experiment to the length at which its base was cut, if it got anywhere."""
    reached = (base.folder / ENV_STEPS_FILE).read_text().split()
    if len(reached) < FEWEST_UPDATES:
        return None
    return _shrunk(setup, plans, int(reached[-1]) / plans["base"]["settings"]["total_env_steps"])


def _shrunk(setup: CheckSetup, plans: Plans, fraction: float) -> CheckSetup:
    """Both by the same fraction, so that a changed length still shows."""
    totals = {side: plan["settings"]["total_env_steps"] for side, plan in plans.items()}
    totals = {side: max(round(total * min(fraction, 1)), 1) for side, total in totals.items()}
    note(f"shrunk to total_env_steps={totals['head']}, so that the whole schedule is crossed")
    return replace(setup, total_env_steps=totals)
