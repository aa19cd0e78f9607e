"""An architecture builds the model that `problem.params.model` names.

To add a model, subclass `Architecture`, add its name to `BUILT_IN_MODELS`, and return the subclass
from `choose_architecture`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import AfterValidator
from torch import Tensor, nn

from dsbo_node.common.errors import SettingError, suggest_choice
from dsbo_node.config.problem import MODELS_WITH_CURVES, PRETRAINED
from dsbo_node.data.sparse_tensors import slice_rows
from dsbo_node.problems.models import lora
from dsbo_node.problems.models.networks import build_backbone, build_zero_head
from dsbo_node.problems.user_code import import_function, user_code

BUILT_IN_MODELS = ("linear", *MODELS_WITH_CURVES, "mlp", "cnn")
DEFAULT_WIDTHS = {"mlp": [128], "cnn": [16, 32]}
_MODEL_KEY = "problem.params.model"


def _validate_model_name(name: str) -> str:
    if name in BUILT_IN_MODELS or ".py:" in name or name.startswith(PRETRAINED):
        return name
    fix = suggest_choice(name, [*BUILT_IN_MODELS, "file.py:function", "hf:NAME"])
    raise ValueError(f"unknown model '{name}'; {fix}")


ModelName = Annotated[str, AfterValidator(_validate_model_name)]


class Architecture(ABC):
    """An architecture builds and calls a module that maps a row's features to its scores."""

    is_pretrained = False

    @abstractmethod
    def build(self, features: Tensor, outputs: int) -> nn.Module:
        """Return a new module that gives `outputs` scores for each row like those in `features`."""

    def compute_scores(self, module: nn.Module, features: Tensor) -> Tensor:
        """Return the module's scores, with the shape (rows, outputs)."""
        scores = self._forward(module, features)
        if scores.dtype == torch.bfloat16:  # Under autocast, a loss would round its targets too.
            scores = scores.float()
        # `len(features)` would fix the number of rows in an exported model.
        return scores.reshape(features.shape[0], -1)

    def count_features(self, module: nn.Module, features: Tensor) -> int:
        """Return how many features a row has. Tokens and pixels count as their embedding."""
        return features.shape[1]

    def _forward(self, module: nn.Module, features: Tensor) -> Tensor:
        scores: Tensor = module(features)
        return scores


class LinearArchitecture(Architecture):
    """This builds one linear layer that starts at zero."""

    def build(self, features: Tensor, outputs: int) -> nn.Module:
        return build_zero_head(features.shape[1], outputs)


class NetworkArchitecture(Architecture):
    """This builds an "mlp" or a "cnn" with hidden layers of the given widths."""

    def __init__(self, name: str, widths: Sequence[int]) -> None:
        self._name = name
        self._widths = widths

    def build(self, features: Tensor, outputs: int) -> nn.Module:
        layers, width = build_backbone(self._name, features.shape[1], self._widths, _MODEL_KEY)
        return layers.append(nn.Linear(width, outputs))


class UserArchitecture(Architecture):
    """This calls the user's function "file.py:name", and checks the module that it returns."""

    def __init__(self, reference: str) -> None:
        self._function = import_function(reference, _MODEL_KEY)

    def build(self, features: Tensor, outputs: int) -> nn.Module:
        with user_code("model"):
            module = self._function(features.shape[1], outputs)
            if not isinstance(module, nn.Module):
                message = f"it returned a {type(module).__name__}; return a torch.nn.Module"
                raise SettingError(_MODEL_KEY, message)
            _check_output_size(module, slice_rows(features, 0, 2).cpu(), outputs)
        return module


class LoraArchitecture(Architecture):
    """This loads a pretrained network "hf:NAME", and puts low-rank adapters on it."""

    is_pretrained = True

    def __init__(self, name: str, rank: int) -> None:
        self._name = name
        self._rank = rank

    def build(self, features: Tensor, outputs: int) -> nn.Module:
        reads_text = not features.is_floating_point()
        return lora.build_adapted_model(self._name, self._rank, reads_text, outputs)

    def count_features(self, module: nn.Module, features: Tensor) -> int:
        return lora.count_head_inputs(module)

    def _forward(self, module: nn.Module, features: Tensor) -> Tensor:
        return lora.compute_scores(module, features)


def check_params(name: str, widths: Sequence[int] | None, lora_rank: int | None) -> None:
    """Refuse the params `widths` and `lora` for a `model` that has no use for them."""
    if widths and name not in DEFAULT_WIDTHS:
        raise SettingError("problem.params.widths", "only mlp and cnn have them; remove it")
    if lora_rank and not name.startswith(PRETRAINED):
        raise SettingError("problem.params.lora", "only a model hf:NAME has adapters; remove it")


def choose_architecture(
    name: str, widths: Sequence[int] | None, lora_rank: int | None
) -> Architecture:
    """Return the architecture for the params `model`, `widths` and `lora`."""
    if lora_rank:
        return LoraArchitecture(name.removeprefix(PRETRAINED), lora_rank)
    if name == "linear":
        return LinearArchitecture()
    if name in DEFAULT_WIDTHS:
        return NetworkArchitecture(name, widths or DEFAULT_WIDTHS[name])
    return UserArchitecture(name)


def _check_output_size(module: nn.Module, rows: Tensor, outputs: int) -> None:
    """Refuse a module that does not give `outputs` scores for each of these rows."""
    training_modes = {layer: layer.training for layer in module.modules()}
    scores = module.eval()(rows)  # In eval mode, no layer learns from these rows.
    for layer, training in training_modes.items():
        layer.training = training
    if not isinstance(scores, Tensor) or scores.numel() != len(rows) * outputs:
        found = f"shape {list(scores.shape)}" if isinstance(scores, Tensor) else "no tensor"
        raise SettingError(
            _MODEL_KEY,
            f"the module gives {found} for {len(rows)} rows; "
            f"give each row as many scores as the function's second argument, here {outputs}",
        )
