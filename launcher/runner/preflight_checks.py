"""These checks refuse a run that its backend cannot carry out, before any folder is made."""

from dsbo_node.common.errors import InputError, SettingError, as_user_error
from dsbo_node.common.size_limits import require_synthetic_fits
from dsbo_node.config.data import SyntheticData, TableData
from dsbo_node.config.table_files import TableFile
from dsbo_node.data.tables.issues import FileKey
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.real_node_requirements import require_distributable, require_no_hubs

MAX_LOCAL_NODES = 256


def require_runnable(plan: Plan, backend: str) -> None:
    if backend == "local":
        _require_fits_one_machine(plan)
        require_distributable(plan)
        _require_no_file_in_two_splits(plan)
    elif backend != "sim":
        require_no_hubs(plan, f"--backend {backend}")
        require_distributable(plan)


def _require_fits_one_machine(plan: Plan) -> None:
    if len(plan.graph) > MAX_LOCAL_NODES:
        raise InputError(
            f"{plan.source}: topology.nodes: one machine runs at most {MAX_LOCAL_NODES} node "
            "processes; use --backend sim"
        )
    data = plan.run.data
    if isinstance(data, SyntheticData):
        try:
            require_synthetic_fits(data.rows, data.features, len(plan.graph))
        except SettingError as error:
            raise as_user_error(error, plan.source) from None


def _require_no_file_in_two_splits(plan: Plan) -> None:
    """Compare all nodes' files, because no node can tell that another one tests on its own."""
    data = plan.run.data
    if not isinstance(data, TableData):
        return
    files: dict[FileKey, TableFile] = {}
    for name, node in plan.run.topology.nodes.items():
        if node.data:
            for split, file in node.data.by_split(data).items():
                files[name, split] = file
    if any(split != "train" for _, split in files):
        from dsbo_node.data.tables.splits.split_overlap_check import (
            require_different_files,  # This imports Arrow.
        )

        require_different_files(files)
