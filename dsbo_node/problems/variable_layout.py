"""A layout maps the named variables of x or y to the one flat vector that algorithms work on."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dsbo_node.common.errors import SettingError
from dsbo_node.problems.problem import NamedTensors, Variable, Variables
from dsbo_node.problems.variable_checks import UNNAMED, normalise_variables

T = TypeVar("T")
# A narrow layer starts with large weights, yet it is no less sensitive to a change in them.
LARGEST_WEIGHT_SCALE = 0.05


@dataclass(frozen=True)
class LayoutEntry:
    """An entry is one tensor within the flat vector: a tensor variable, or a module's parameter.

    Attributes:
        name: The variable's name, followed by the parameter's name if the variable is a module.
        shape: Its shape. That of a per-row variable starts with the number of training rows.
        variable: The variable that it belongs to.
        scale: `Variable.scale`, or else its default for this tensor.
    """

    name: str
    shape: tuple[int, ...]
    variable: Variable
    scale: float

    @property
    def local(self) -> bool:
        return _is_local(self.variable)


class VariableLayout:
    """A layout knows where each variable lies in the flat vector, and owns the modules of `init`.

    Shared entries come first in the vector, and local ones last. The layout holds no trained
    values. `call_with_values` lends those to the modules for the length of one call.

    Attributes:
        variables: What `init` gave, by name.
        entries: The trainable tensors, in the order of the flat vector.
        spans: The name, the slice of the flat vector and the shape of each entry.
        size: The length of the flat vector.
        shared: The length of its shared part.
        per_row: The names of the entries that have a copy for each training row.
    """

    def __init__(
        self,
        level: str,
        variables: Variables,
        train_rows: int,
        device: str,
        autocast_dtype: torch.dtype | None = None,
    ) -> None:
        """A pretrained module's frozen matrices are kept in `autocast_dtype`, if there is one."""
        self._level = level
        self._device = device
        self._autocast_dtype = autocast_dtype
        self.variables = normalise_variables(variables, level)
        # One container holds all modules, so that a parameter which two share is found once.
        self._container = nn.Module()
        self._paths_in_container: dict[str, str] = {}  # The keys are the entries' names.

        self.entries = sorted(self._collect_entries(train_rows), key=lambda entry: entry.local)
        self._sizes = [math.prod(entry.shape) for entry in self.entries]
        self.spans: list[tuple[str, slice, tuple[int, ...]]] = []
        self.size = 0
        for entry, size in zip(self.entries, self._sizes, strict=True):
            self.spans.append((entry.name, slice(self.size, self.size + size), entry.shape))
            self.size += size
        self.shared = sum(math.prod(entry.shape) for entry in self.entries if not entry.local)
        self.per_row = [entry.name for entry in self.entries if entry.variable.per_row]

        self._parameter_slots = self._find_parameter_slots()
        self._training_modes = {module: module.training for module in self._container.modules()}
        self._training_batch_norms = [
            module
            for module in self._container.modules()
            if isinstance(module, _BatchNorm) and module.training
        ]

    @property
    def has_local(self) -> bool:
        return self.shared < self.size

    @property
    def is_network(self) -> bool:
        """This says whether the variables hold more than one weight matrix."""
        return sum(len(entry.shape) > 1 for entry in self.entries) > 1

    @property
    def has_hidden_layer(self) -> bool:
        """This is `is_network`, except that a bias in the shape of one row counts as no matrix."""
        match sorted(entry.shape for entry in self.entries):
            case [(1, bias_columns), (_, weight_columns)] if bias_columns == weight_columns:
                return False
        return self.is_network

    def start(self, variables: Variables) -> Tensor:
        """Return the flat vector of what `init` gave one agent."""
        values: NamedTensors = {}
        for key, variable in normalise_variables(variables, self._level).items():
            if isinstance(variable.value, nn.Module):
                for name, parameter in variable.value.named_parameters():
                    values[_join_names(key, name)] = parameter
            else:
                values[key] = variable.value
        pieces = []
        for entry in self.entries:
            expected = entry.shape[1:] if entry.variable.per_row else entry.shape
            if entry.name not in values or values[entry.name].shape != expected:
                raise SettingError(
                    "problem", f"`init` must give every agent '{entry.name}' of shape {expected}"
                )
            piece = values[entry.name].detach().expand(entry.shape)
            pieces.append(piece.to(self._device, torch.get_default_dtype()).reshape(-1))
        return torch.cat(pieces)

    def views(self, flat: Tensor) -> NamedTensors:
        """Return a view of `flat` for each entry. Any leading axes of `flat` are kept."""
        leading = flat.shape[:-1]
        pieces = flat.split(self._sizes, dim=-1) if len(self._sizes) > 1 else [flat]
        return {
            entry.name: piece.view((*leading, *entry.shape))
            for entry, piece in zip(self.entries, pieces, strict=True)
        }

    def fill_by_entry(self, value: Callable[[LayoutEntry], float]) -> Tensor:
        """Return a flat vector that repeats `value(entry)` throughout each entry."""
        values = torch.tensor([value(entry) for entry in self.entries], device=self._device)
        return values.repeat_interleave(torch.tensor(self._sizes, device=self._device))

    def call_with_values(self, views: NamedTensors, function: Callable[[Any], T]) -> T:
        """Call `function` with one agent's values, in the form that `init` gave them."""
        if not self._container._modules:
            return function(views)
        arguments: dict[str, Tensor | nn.Module] = {}
        for key, variable in self.variables.items():
            if isinstance(variable.value, nn.Module):
                arguments[key] = variable.value
            elif key in views:
                arguments[key] = views[key]
        # `torch.func.functional_call` does the same, but it searches the modules at every call,
        # which takes as long as a small network's forward pass.
        originals = [parameters[key] for parameters, key, _ in self._parameter_slots]
        try:
            for parameters, key, name in self._parameter_slots:
                parameters[key] = views[name]
            return function(arguments.get(UNNAMED, arguments))
        finally:
            for (parameters, key, _), original in zip(
                self._parameter_slots, originals, strict=True
            ):
                parameters[key] = original

    def point_modules_at(self, flat: Tensor) -> None:
        """Make the modules' own parameters views of `flat`, which saves a copy of the model."""
        views = self.views(flat)
        for name, parameter in self._get_trained_parameters().items():
            parameter.data = views[name]

    def modules(self) -> Iterator[tuple[nn.Module, Variable]]:
        """Yield every module and submodule, with the variable that it belongs to."""
        for variable in self.variables.values():
            if isinstance(variable.value, nn.Module):
                for module in variable.value.modules():
                    yield module, variable

    def keep_in_eval_mode(self, modules: Iterable[nn.Module]) -> None:
        """Put those of the modules that this layout owns into eval mode for the rest of the run."""
        for module in self._training_modes.keys() & set(modules):
            module.training = False
            self._training_modes[module] = False

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put all modules into eval mode for the length of a `with` block."""
        self._container.eval()
        try:
            yield
        finally:
            for module, training in self._training_modes.items():
                module.training = training

    def parameter_ids(self) -> set[int]:
        """Return the `id` of every trainable parameter of the modules."""
        return {id(parameter) for parameter in self._get_trained_parameters().values()}

    def export(self, flat: Tensor, local: bool) -> NamedTensors:
        """Return views of one agent's shared or local variables, for a result.

        A module gives its whole `state_dict`, apart from what came with a pretrained network.
        """
        views = self.views(flat)
        views_by_id = {
            id(parameter): views[name] for name, parameter in self._get_trained_parameters().items()
        }
        learned_ids = views_by_id.keys() | self._find_running_statistics_ids()
        exported = {}
        for key, variable in self.variables.items():
            if _is_local(variable) != local:
                continue
            if not isinstance(variable.value, nn.Module):
                exported[key] = views[key]
                continue
            for name, value in variable.value.state_dict(keep_vars=True).items():
                if not variable.pretrained or id(value) in learned_ids:
                    exported[_join_names(key, name)] = views_by_id.get(id(value), value)
        return exported

    def load(self, flat: Tensor, named: Mapping[str, Tensor], rows: int = 0) -> list[str]:
        """Copy what `export` gave into the flat vector of an agent with `rows` training rows.

        Return the names of the entries that `named` lacks, or has in another shape.
        """
        missing = []
        for name, padded in self.views(flat).items():
            view = padded[:rows] if name in self.per_row else padded
            if name in named and named[name].shape == view.shape:
                view.copy_(named[name])
            else:
                missing.append(name)
        return missing

    def untrained(self, include: Callable[[Variable], bool] = lambda _: True) -> NamedTensors:
        """Return the modules' own frozen parameters and buffers, under the names of `export`."""
        untrained = {}
        for key, variable in self.variables.items():
            if not isinstance(variable.value, nn.Module) or not include(variable):
                continue
            for name, value in variable.value.state_dict(keep_vars=True).items():
                if isinstance(value, Tensor) and not value.requires_grad:
                    untrained[_join_names(key, name)] = value
        return untrained

    def load_untrained(self, named: Mapping[str, Tensor]) -> None:
        """Copy into the frozen parameters and buffers whatever fits them in name and shape."""
        for name, value in self.untrained().items():
            if name in named and named[name].shape == value.shape:
                value.copy_(named[name])

    def pretrained(self) -> list[Tensor]:
        """Return the frozen parameters of pretrained modules, which a result leaves out."""
        frozen = self.untrained(lambda variable: variable.pretrained)
        # Under "original_module", peft keeps the random start of a head that it has replaced.
        return [
            value
            for name, value in frozen.items()
            if isinstance(value, nn.Parameter) and "original_module" not in name
        ]

    def _collect_entries(self, train_rows: int) -> list[LayoutEntry]:
        entries = []
        for key, variable in self.variables.items():
            if isinstance(variable.value, nn.Module):
                entries += self._add_module(key, variable.value, variable)
                continue
            shape = tuple(variable.value.shape)
            if variable.per_row:
                shape = (train_rows, *shape)
            scale = variable.scale or _measure_deviation([variable.value]) or 1.0
            entries.append(LayoutEntry(key, shape, variable, scale))
        if not entries:
            raise SettingError("problem", f"`init` gave no trainable variable for {self._level}")
        return entries

    def _add_module(self, key: str, module: nn.Module, variable: Variable) -> list[LayoutEntry]:
        """Put a module into the container, and return an entry for each new trainable parameter."""
        child = str(len(self._container._modules))
        module.to(torch.get_default_dtype())
        if variable.pretrained and self._autocast_dtype:
            for parameter in module.parameters():
                if parameter.dim() > 1 and not parameter.requires_grad:
                    parameter.data = parameter.data.to(self._autocast_dtype)
        self._container.add_module(child, module.to(self._device))
        trainable = {
            path: parameter
            for path, parameter in self._container.named_parameters()
            if path.startswith(f"{child}.") and parameter.requires_grad
        }
        overall_deviation = _measure_deviation(list(trainable.values())) or 1.0
        entries = []
        for path, parameter in trainable.items():
            name = _join_names(key, path.removeprefix(f"{child}."))
            self._paths_in_container[name] = path
            scale = variable.scale
            if not scale:
                deviation = _measure_deviation([parameter]) or overall_deviation
                scale = min(deviation, LARGEST_WEIGHT_SCALE)
            entries.append(LayoutEntry(name, tuple(parameter.shape), variable, scale))
        return entries

    def _get_trained_parameters(self) -> dict[str, nn.Parameter]:
        """Return the modules' own trainable parameters, by the names of their entries."""
        return {
            name: self._container.get_parameter(path)
            for name, path in self._paths_in_container.items()
        }

    def _find_parameter_slots(self) -> list[tuple[dict[str, Any], str, str]]:
        """Return every place where a module keeps a trained parameter.

        A place is the module's dict of parameters, the key in that dict, and the entry's name.
        """
        names = {id(value): name for name, value in self._get_trained_parameters().items()}
        slots: list[tuple[dict[str, Any], str, str]] = []
        for module in self._container.modules():
            for key, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
                if id(parameter) in names:
                    slots.append((module._parameters, key, names[id(parameter)]))
        return slots

    def _find_running_statistics_ids(self) -> set[int]:
        """Return the ids of BatchNorm's buffers, except in layers that `init` left in eval mode."""
        return {
            id(buffer)
            for layer in self._training_batch_norms
            for buffer in layer.buffers(recurse=False)
        }


def _is_local(variable: Variable) -> bool:
    return variable.local or variable.per_row


def _join_names(key: str, name: str) -> str:
    return name if key == UNNAMED else f"{key}.{name}"


def _measure_deviation(tensors: list[Tensor]) -> float:
    """Return the pooled standard deviation of the tensors that are not constant, or else 0."""
    varied = [each.detach() for each in tensors if each.numel() > 1 and each.max() > each.min()]
    if not varied:
        return 0.0
    squares = sum(float(each.float().var()) * each.numel() for each in varied)
    return math.sqrt(squares / sum(each.numel() for each in varied))
