"""Resolve the `costs` option into names and custom costs."""

import hashlib
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..config.options import Options, as_list, merge_options
from ..nn.cost_files import load_function
from ..nn.costs import COSTS, Cost, CostFunction
from ..tasks.classification import ClassificationTask
from ..utils.errors import InputError
from ..utils.files import expand_path


class CustomCost(NamedTuple):
    function: CostFunction
    digest: str  # a run resumes only if this is unchanged
    files: tuple[Path, ...] = ()


def resolve_cost_names(options: Options) -> tuple[Options, dict[str, CustomCost]]:
    """Return the options with each cost replaced by its reported name, and the custom costs."""
    if "costs" not in options:
        return options, {}
    costs = options["costs"]
    if isinstance(costs, Mapping):
        entries = list(costs.items())
    else:
        entries = [
            (None, c) for c in (costs.split(",") if isinstance(costs, str) else as_list(costs))
        ]

    names, custom_costs, aliases = [], dict[str, CustomCost](), {}
    for name, cost in entries:
        if not isinstance(name, str | None):
            raise InputError(f"The keys of costs must be strings, and {name!r} is not.")
        default_name, custom_cost = _parse_cost(cost)
        if custom_cost:
            name = _make_unique_name(name or default_name, custom_costs)
            custom_costs[name] = custom_cost
        elif name and name != default_name:
            name = _make_unique_name(name, custom_costs)
            aliases[name] = {"cost": default_name}
        names.append(name or default_name)
    return merge_options({"per_cost": aliases}, options | {"costs": names}), custom_costs


def _parse_cost(cost: Any) -> tuple[Any, CustomCost | None]:
    """Return the cost's default name, and the cost itself unless it is built in."""
    if isinstance(cost, Cost):
        return cost.name, None
    if callable(cost):
        name = getattr(getattr(cost, "func", cost), "__name__", "cost")
        return name, CustomCost(cost, make_random_digest())
    if isinstance(cost, str) and ":" in cost:
        path, _, name = cost.rpartition(":")
        function, files = load_function(expand_path(path), name)
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
        return name, CustomCost(function, digest, files)
    if isinstance(cost, str) and cost.strip().lower() in COSTS:
        return cost.strip().lower(), None
    return cost, None


def _make_unique_name(name: str, used_names: Collection[str]) -> str:
    while name.lower() in COSTS or name in (*used_names, *ClassificationTask.baseline_names):
        name = f"my_{name}"
    return name


def make_random_digest() -> str:
    """Return a digest for a Python object. Its dependencies are unknown, so it never resumes."""
    return secrets.token_hex(8)
