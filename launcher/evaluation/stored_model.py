"""This module loads a stored model for the sites that one process holds."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from dsbo_node.common.errors import InputError
from dsbo_node.config.run import Run
from dsbo_node.data.input_spec import get_task
from dsbo_node.engine.evaluation.classifier_outputs import count_classes
from dsbo_node.run_directory.layout import LOCAL, RESULT, NodeFolder, locate_run
from launcher.prediction.model_folders import find_node_name, find_result_folder
from launcher.prediction.model_settings import ModelSettings
from launcher.prediction.trained_model import TrainedModel


class StoredModel:
    """A stored model predicts with a site's own variables if it has them, and else without.

    Args:
        folder: A run's or a node's directory.
        name: What messages call the model.
        sites: The sites that this process holds.
        has_random_shares: Whether their rows are random shares of one set. A real site's own
            variables would then be applied to the other sites' rows, and so are not used.

    Attributes:
        checksum: A digest of the shared variables, the preprocessing and the problem's settings
            and code. It is the same for every copy of the model.
        node_folders: The folders of the model's own sites that lie beside it, by their names.
        by_site: The model that predicts at each held site.
        common: One of those, for what all have in common, such as the preprocessing.
    """

    def __init__(
        self, folder: Path, name: str, sites: Sequence[str], *, has_random_shares: bool
    ) -> None:
        self.folder = folder
        self.name = name
        settings = ModelSettings.read(folder, trust_code=False)
        self.checksum = _compute_checksum(settings)
        self._run_folder, _ = locate_run(folder)
        self.node_folders = {each.name: each for each in self._run_folder.path.glob("nodes/*")}
        if node := find_node_name(folder):
            self.node_folders[node] = folder

        are_same_sites = not has_random_shares or divides_at_random(settings.run)
        self.by_site = {
            site: TrainedModel(self.node_folders[site])
            for site in sites
            if are_same_sites and self._has_own_variables(site)
        }
        if others := [site for site in sites if site not in self.by_site]:
            self.by_site |= dict.fromkeys(others, TrainedModel(folder, shared_only=True))
        self.common = self.by_site[sites[0]]
        self.input_spec = self.common.input_spec
        self.task = get_task(self.input_spec)

        _, *target_shape = self.input_spec["tensors"][-1]
        if target_shape not in ([], [1]) and not self.common.encoder:
            raise InputError(
                f"the model {name} has several targets for each row, and a file gives one; score "
                "it on the test rows of its own run"
            )

    @cached_property
    def classes(self) -> list[str] | None:
        """The names of the classes. Those of a user's problem may be only numbered."""
        if self.task != "classification":
            return None
        if names := self.input_spec["classes"]:
            return list(names)
        dtype, *row_shape = self.input_spec["tensors"][0]
        blank_rows = torch.zeros(2, *row_shape, dtype=getattr(torch, dtype))
        if 0 in self.input_spec.get("sparse", ()):
            blank_rows = blank_rows.to_sparse()
        outputs = self.compute_outputs(next(iter(self.by_site)), [blank_rows])
        return [str(number) for number in range(count_classes(outputs))]

    def compute_outputs(self, site: str, batches: Iterable[Tensor]) -> Tensor:
        """Return the raw scores at a site, as doubles of the shape (rows, outputs)."""
        model = self.by_site[site]
        with model.inference_context():
            scores = model.compute_scores(batches)
        return scores.reshape(len(scores), -1).double()

    def find_folder_of(self, site: str | None) -> Path:
        """Return the folder that stands for the site when its file is read, as for `--node`.

        It need not exist. For a site that the model does not know, it is no node's folder.
        """
        run_folder = self._run_folder
        if site in self.common.run.topology.nodes:
            return self.node_folders.get(site, run_folder.node(site).path)
        # A node's folder may have been copied by itself, and then stands for the whole run.
        return run_folder.private if find_node_name(run_folder.path) else run_folder.path

    def _has_own_variables(self, site: str) -> bool:
        """Say whether the site's local variables are here. One that left early has older ones."""
        folder = self.node_folders.get(site)
        if folder is None or not os.access(NodeFolder(folder).private / LOCAL, os.R_OK):
            return False
        result_folder = find_result_folder(folder)
        if result_folder == find_result_folder(self.folder):
            return True
        if not (result_folder / RESULT).is_file():
            return False
        return _compute_checksum(ModelSettings.read(folder, trust_code=False)) == self.checksum


def divides_at_random(run: Run) -> bool:
    """Say whether a run's nodes get shares of one set of rows that no column assigns to them."""
    return run.divides_rows and run.data is not None and run.data.partition != "by-column"


def _compute_checksum(settings: ModelSettings) -> str:
    try:
        with (settings.folder / RESULT).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    deciding = {
        key: value
        for key, value in settings.identity.items()
        if key.startswith(("problem", "data.", "dtype"))
    }
    digest.update(json.dumps(deciding, sort_keys=True).encode())
    return digest.hexdigest()
