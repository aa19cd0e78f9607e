"""This module finds a pretrained model's files, and loads its network without running its code."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from dsbo_node.common.errors import SettingError
from dsbo_node.common.optional_dependencies import import_extra

MODEL_KEY = "problem.params.model"


@dataclass(frozen=True)
class ModelSource:
    """This is a folder, or a model of the Hugging Face Hub at one commit."""

    name: str
    commit: str | None = None

    @classmethod
    def resolve(cls, reference: str) -> Self:
        """Look up `FOLDER`, `NAME` or `NAME@REVISION`, so that all files are of the same commit."""
        if Path(reference).is_dir():
            return cls(reference)
        name, _, revision = reference.partition("@")
        with use_transformers(reference) as transformers:
            config = transformers.utils.cached_file(name, "config.json", revision=revision or None)
        return cls(name, commit=Path(config).parent.name)  # The cache has a folder for each.

    @property
    def options(self) -> dict[str, Any]:
        """These are the arguments with which every part of the model is loaded."""
        return {"revision": self.commit, "trust_remote_code": False}

    def find_file(self, name: str) -> Path | None:
        with use_transformers(self.name) as transformers:
            path = transformers.utils.cached_file(
                self.name, name, revision=self.commit, _raise_exceptions_for_missing_entries=False
            )
        return Path(path) if path else None

    def refuse(self, cause: str) -> SettingError:
        return SettingError(MODEL_KEY, f"hf:{self.name} {cause}; name another model")


@contextmanager
def use_transformers(name: str) -> Iterator[Any]:
    """Yield the transformers package with its logs and progress bars off, and explain errors."""
    transformers = import_extra("transformers", "hf", f"the model hf:{name}")
    # For a model that has only pickled weights, it would load a stranger's conversion of them.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    logs = transformers.logging
    verbosity = logs.get_verbosity()
    had_bars = logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, ImportError) as error:
        raise SettingError(
            MODEL_KEY,
            f"cannot load hf:{name}: {shorten_error(error)}; name a model of the Hugging Face "
            "Hub or a folder, with safetensors weights, that reads the kind of column that `data` "
            "names",
        ) from None
    finally:
        logs.set_verbosity(verbosity)
        if had_bars:
            logs.enable_progress_bar()


def shorten_error(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def get_network_options(dtype: torch.dtype) -> dict[str, Any]:
    return {
        "use_safetensors": True,  # Nothing is unpickled.
        "attn_implementation": None,  # Its config.json could name code on the Hub for this.
        "dtype": dtype,
    }


def load_network(
    source: ModelSource, auto_class: str, dtype: torch.dtype, **options: Any
) -> tuple[Any, set[str]]:
    """Return the network in eval mode, and the names of the tensors that its files lack."""
    with use_transformers(source.name) as transformers:
        network, report = getattr(transformers, auto_class).from_pretrained(
            source.name,
            output_loading_info=True,
            **source.options,
            **get_network_options(dtype),
            **options,
        )
    mismatched = {mismatch[0] for mismatch in report["mismatched_keys"]}
    return network.eval(), set(report["missing_keys"]) | mismatched
