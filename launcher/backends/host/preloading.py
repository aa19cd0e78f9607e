"""What every node would import or unpack by itself, the host does once, before it forks them."""

from contextlib import suppress
from importlib import import_module

from dsbo_node.common.errors import DsboError
from dsbo_node.common.fast_imports import without_garbage_collection
from dsbo_node.config.data import BenchmarkImageData, TableData
from dsbo_node.data.mnist import preload_images
from dsbo_node.planning.plan import Plan

# A fork is safe after these imports, since Arrow starts its pools of threads only at need.
_MODULES_FOR_TABLES = ("dsbo_node.data.tables.pipeline", "dsbo_node.data.basis.effects")


@without_garbage_collection()
def preload_for_nodes(plan: Plan) -> None:
    plan.graph.spectrum  # noqa: B018 (this computes it)
    if isinstance(plan.run.data, TableData):
        for module in _MODULES_FOR_TABLES:
            import_module(module)
    elif isinstance(plan.run.data, BenchmarkImageData):
        with suppress(DsboError):  # The nodes will meet the same error, and report it.
            preload_images(plan.run.data)
