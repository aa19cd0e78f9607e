"""x or y as one flat vector with named views. Shared entries come first, local ones last."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dsbo_node.errors import SettingError
from dsbo_node.problems.problem import Named, Variable, Variables

T = TypeVar("T")
LARGEST_WEIGHT_SCALE = 0.05  # a narrow layer starts with large weights, yet is no less sensitive
_WHOLE = ""  # the name of a module that is all of x or y


@dataclass(frozen=True)
class Entry:
    name: str
    shape: tuple[int, ...]
    variable: Variable
    scale: float

    @property
    def local(self) -> bool:
        return self.variable.local or self.variable.per_row


class VariableLayout:
    """Knows where each variable lies in the flat vector, and owns the modules that `init` gave.

    It holds no trained values. Those are lent to the modules for the length of one call.
    """

    def __init__(self, level: str, variables: Variables, train_rows: int, device: str) -> None:
        self._level, self._device = level, device
        self.variables = _normalise(variables, level)
        self._holder = nn.Module()  # of all modules, so that a tied parameter is found once
        self._held: dict[str, str] = {}  # an entry's name inside the holder
        entries = []
        for key, variable in self.variables.items():
            if isinstance(variable.value, nn.Module):
                entries += self._hold(key, variable.value, variable)
            else:
                rows = (train_rows,) if variable.per_row else ()
                scale = variable.scale or _spread([variable.value]) or 1.0
                entries.append(Entry(key, (*rows, *variable.value.shape), variable, scale))
        if not entries:
            raise SettingError("problem", f"`init` gave no trainable variable for {level}")
        self.entries = sorted(entries, key=lambda entry: entry.local)
        self._sizes = [math.prod(entry.shape) for entry in self.entries]
        self.size = sum(self._sizes)
        ends = accumulate(self._sizes)
        self.spans = [
            (entry.name, slice(end - size, end), entry.shape)
            for entry, size, end in zip(self.entries, self._sizes, ends, strict=True)
        ]
        self.shared = sum(math.prod(entry.shape) for entry in entries if not entry.local)
        self.per_row = [entry.name for entry in entries if entry.variable.per_row]
        names = {id(self._holder.get_parameter(held)): name for name, held in self._held.items()}
        # Every place where a module keeps a trained parameter, with that entry's name.
        self._slots: list[tuple[dict[str, Any], str, str]] = [
            (module._parameters, key, names[id(parameter)])
            for module in self._holder.modules()
            for key, parameter in module.named_parameters(recurse=False, remove_duplicate=False)
            if id(parameter) in names
        ]
        self._modes = {module: module.training for module in self._holder.modules()}
        self._in_training = [m for m in self._modes if isinstance(m, _BatchNorm) and m.training]

    @property
    def has_local(self) -> bool:
        return self.shared < self.size

    def _hold(self, key: str, module: nn.Module, variable: Variable) -> list[Entry]:
        slot = str(len(self._holder._modules))
        self._holder.add_module(slot, module.to(self._device, torch.get_default_dtype()))
        # The holder lists a tied parameter once, even when two modules share it.
        trainable = {
            name.removeprefix(f"{slot}."): value
            for name, value in self._holder.named_parameters()
            if name.startswith(f"{slot}.") and value.requires_grad
        }
        overall = _spread(list(trainable.values())) or 1.0
        self._held |= {_join(key, name): f"{slot}.{name}" for name in trainable}
        return [
            Entry(
                _join(key, name),
                tuple(value.shape),
                variable,
                variable.scale or min(_spread([value]) or overall, LARGEST_WEIGHT_SCALE),
            )
            for name, value in trainable.items()
        ]

    @property
    def is_network(self) -> bool:
        """Whether it stacks weight matrices."""
        return sum(len(entry.shape) > 1 for entry in self.entries) > 1

    @property
    def has_hidden_layer(self) -> bool:
        """As `is_network`, but a weight beside a bias that is written as one row is linear."""
        match sorted(entry.shape for entry in self.entries):
            case [(1, columns), (_, same)] if columns == same:
                return False
        return self.is_network

    def lend_start(self, flat: Tensor) -> None:
        """The modules' own parameters become views of `flat`, which saves a copy of the model."""
        views = self.views(flat)
        for name, held in self._held.items():
            self._holder.get_parameter(held).data = views[name]

    def modules(self) -> Iterator[tuple[nn.Module, Variable]]:
        """Every module and submodule, with the variable that it belongs to."""
        for variable in self.variables.values():
            if isinstance(variable.value, nn.Module):
                yield from ((module, variable) for module in variable.value.modules())

    def start(self, variables: Variables) -> Tensor:
        """One agent's result of `init`, flattened."""
        values: Named = {}
        for key, variable in _normalise(variables, self._level).items():
            if isinstance(variable.value, nn.Module):
                values |= {_join(key, name): p for name, p in variable.value.named_parameters()}
            else:
                values[key] = variable.value
        for entry in self.entries:
            expected = entry.shape[entry.variable.per_row :]
            if entry.name not in values or values[entry.name].shape != expected:
                raise SettingError(
                    "problem", f"`init` must give every agent '{entry.name}' of shape {expected}"
                )
        pieces = [values[entry.name].detach().expand(entry.shape) for entry in self.entries]
        dtype = torch.get_default_dtype()
        return torch.cat([piece.to(self._device, dtype).reshape(-1) for piece in pieces])

    def views(self, flat: Tensor) -> Named:
        leading = flat.shape[:-1]
        pieces = flat.split(self._sizes, dim=-1) if len(self._sizes) > 1 else [flat]
        return {
            entry.name: piece.view((*leading, *entry.shape))
            for entry, piece in zip(self.entries, pieces, strict=True)
        }

    def each_entry(self, value: Callable[[Entry], float]) -> Tensor:
        """A flat vector that repeats one number throughout each variable."""
        values = torch.tensor([value(entry) for entry in self.entries], device=self._device)
        return values.repeat_interleave(torch.tensor(self._sizes, device=self._device))

    def present(self, views: Named, function: Callable[[Any], T]) -> T:
        """Call `function` with one agent's values in the form that `init` gave them."""
        if not self._holder._modules:
            return function(views)
        given = {
            key: variable.value if isinstance(variable.value, nn.Module) else views[key]
            for key, variable in self.variables.items()
            if isinstance(variable.value, nn.Module) or key in views
        }
        # What `torch.func.functional_call` does, without its search of the modules at every call,
        # which takes as long as a small network's forward pass.
        own = [parameters[key] for parameters, key, _ in self._slots]
        try:
            for parameters, key, name in self._slots:
                parameters[key] = views[name]
            return function(given.get(_WHOLE, given))
        finally:
            for (parameters, key, _), parameter in zip(self._slots, own, strict=True):
                parameters[key] = parameter

    def keep_in_eval_mode(self, modules: Iterable[nn.Module]) -> None:
        for module in self._modes.keys() & set(modules):
            module.training = self._modes[module] = False

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self._holder.eval()
        try:
            yield
        finally:
            for module, training in self._modes.items():
                module.training = training

    def parameter_ids(self) -> set[int]:
        return {id(self._holder.get_parameter(held)) for held in self._held.values()}

    def load(self, flat: Tensor, named: Mapping[str, Tensor], rows: int = 0) -> list[str]:
        """Copy what `export` gave into the `flat` of an agent with that many training rows.

        Returns the variables still lacking.
        """
        lacking = []
        for name, padded in self.views(flat).items():
            view = padded[:rows] if name in self.per_row else padded
            if name in named and named[name].shape == view.shape:
                view.copy_(named[name])
            else:
                lacking.append(name)
        return lacking

    def untrained(self, of: Callable[[Variable], bool] = lambda _: True) -> Named:
        """The modules' own frozen parameters and buffers, under the names of `export`."""
        return {
            _join(key, name): value
            for key, variable in self.variables.items()
            if isinstance(variable.value, nn.Module) and of(variable)
            for name, value in variable.value.state_dict(keep_vars=True).items()
            if isinstance(value, Tensor) and not value.requires_grad
        }

    def pretrained(self) -> list[Tensor]:
        """The frozen parameters that a result leaves out."""
        frozen = self.untrained(lambda variable: variable.pretrained)
        # peft keeps the random start of a head that it has replaced.
        return [
            v
            for name, v in frozen.items()
            if isinstance(v, nn.Parameter) and "original_module" not in name
        ]

    def _measured_buffers(self) -> set[int]:
        """BatchNorm's statistics, unless `init` left the layer in eval mode."""
        return {id(b) for layer in self._in_training for b in layer.buffers(recurse=False)}

    def load_untrained(self, named: Mapping[str, Tensor]) -> None:
        for name, value in self.untrained().items():
            if name in named and named[name].shape == value.shape:
                value.copy_(named[name])

    def export(self, flat: Tensor, local: bool) -> Named:
        """Views of one agent's shared or local variables; of a module, all of its `state_dict`."""
        views = self.views(flat)
        trained = {id(self._holder.get_parameter(held)): views[n] for n, held in self._held.items()}
        measured, named = self._measured_buffers(), {}
        for key, variable in self.variables.items():
            if (variable.local or variable.per_row) != local:
                continue
            if isinstance(variable.value, nn.Module):
                for name, value in variable.value.state_dict(keep_vars=True).items():
                    is_base = variable.pretrained and id(value) not in trained
                    if not is_base or id(value) in measured:
                        named[_join(key, name)] = trained.get(id(value), value)
            else:
                named[key] = views[key]
        return named


def _join(key: str, name: str) -> str:
    return ".".join(filter(None, [key, name]))


def _spread(tensors: list[Tensor]) -> float:
    """The standard deviation, over the tensors whose entries differ."""
    varied = [t.detach() for t in tensors if t.numel() > 1 and t.max() > t.min()]
    squares = sum(float(t.float().var()) * t.numel() for t in varied)
    return math.sqrt(squares / sum(t.numel() for t in varied)) if varied else 0.0


def _normalise(variables: Variables, level: str) -> dict[str, Variable]:
    named = variables if isinstance(variables, Mapping) else {_WHOLE: variables}
    normal = {}
    for key, value in named.items():
        variable = normal[key] = value if isinstance(value, Variable) else Variable(value)
        is_tensor = isinstance(variable.value, Tensor) and key != _WHOLE
        if not is_tensor and not isinstance(variable.value, nn.Module):
            raise SettingError(
                "problem",
                f"`init` gave a {type(variable.value).__name__} in {level}; "
                "return x and y, each a dict of named tensors or a torch.nn.Module",
            )
        low, high = variable.bounds or (0, 1)
        if not (isinstance(low, int | float) and isinstance(high, int | float) and low < high):
            raise SettingError(
                "problem", f"'{key}' needs bounds (low, high); for an open end use math.inf"
            )
        modules = variable.value.modules() if isinstance(variable.value, nn.Module) else ()
        if any(getattr(module, "sparse", False) is True for module in modules):
            raise SettingError("problem", "sparse gradients cannot be mixed; set sparse=False")
        if variable.per_row and not (is_tensor and level == "x"):
            raise SettingError("problem", f"'{key}' cannot be per_row; only tensors in x can")
    return normal
