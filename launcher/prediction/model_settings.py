"""This module reads the settings of a stored model, which needs neither torch nor Arrow."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from dsbo_node.common.errors import InputError
from dsbo_node.config.run import Run, check_device
from dsbo_node.planning.plan import read_run_record
from dsbo_node.run_directory.layout import RESULT, RunFolder
from launcher.inputs.trusted_code_resolver import TrustedCodeResolver
from launcher.prediction.model_folders import find_result_folder


@dataclass(frozen=True)
class ModelSettings:
    """These are the settings under which a stored model predicts.

    Attributes:
        folder: The folder that holds the shared result.
        run: The run's settings, with the device that predicts, and with only trusted code.
        source: The name of the run file, for messages.
        identity: The settings that have decided the result, with checksums of the user's code.
        user_code: It keeps any temporary copy of that code for as long as it lives.
    """

    folder: Path
    run: Run
    source: str
    identity: dict[str, Any]
    user_code: TrustedCodeResolver

    @classmethod
    def read(cls, named_folder: Path, trust_code: bool, device: str = "cpu") -> Self:
        """Read them from a run's or a node's directory, and refuse code that is not trusted."""
        try:
            check_device(device)
        except ValueError as error:
            raise InputError(f"device: {error}") from None
        folder = find_result_folder(named_folder)
        record = read_run_record(RunFolder(folder).settings)
        if not record or not (folder / RESULT).is_file():
            raise InputError(f"{folder} holds no result; name a finished run's or node's directory")
        user_code = TrustedCodeResolver(folder, record["identity"], trust_code)
        # Predicting needs no algorithm, and a user's own would put its folder on the import path.
        settings = record["run"] | {"device": device, "algorithm": {"name": "dsgda-local"}}
        run = user_code.with_problem(Run.model_validate(settings))
        return cls(folder, run, record["source"], record["identity"], user_code)
