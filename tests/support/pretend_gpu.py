"""A pretend GPU computes on the CPU, but holds torch to CUDA's rules about where tensors lie.

A tensor counts as on the GPU if its storage carries a mark, so views and in-place results need no
care. A mode of torch sees every call. It turns `cuda` into `cpu`, marks what such a call returns,
and records each call that a real GPU would refuse, or for which the host would have to wait.

It knows nothing of kernels: not their rounding, their speed, or which types they take.
"""

import sys
from contextlib import contextmanager
from pathlib import Path

import torch
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._pytree import tree_leaves

from dsbo_node.engine.start import numerics

GPU = torch.device("cuda", 0)
_PROJECT = Path(__file__).parents[2]
_ANSWERS_OF_A_GPU_TENSOR = {"device": GPU, "is_cpu": False, "is_cuda": True}
# The host waits for these, because it needs their values or the size of their result.
_WAITING_CALLS = {
    *("item", "tolist", "__float__", "__int__", "__bool__", "__index__", "equal"),
    *("nonzero", "bincount", "unique", "masked_select", "linalg_eigh", "linalg_svd"),
}
# These take their further arguments from any device.
_CALLS_ACROSS_DEVICES = {"copy_", "view_as", "expand_as", "reshape_as"}
_CALLS_WITHOUT_TENSORS = {"device", "_parse_to", "__set__", "_has_compatible_shallow_copy_type"}


def _list_tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _list_storages(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):  # vmap wraps its arguments.
        tensor = _functorch.get_unwrapped(tensor)
    if tensor.is_sparse:
        return [tensor._values().untyped_storage(), tensor._indices().untyped_storage()]
    return [(tensor.values() if tensor.is_sparse_csr else tensor).untyped_storage()]


def _is_on_gpu(tensor):
    return hasattr(_list_storages(tensor)[0], "is_on_pretend_gpu")


def _mark(value):
    for tensor in _list_tensors(value):
        for storage in _list_storages(tensor):
            storage.is_on_pretend_gpu = True
    return value


def _names_gpu(device):
    return str(device).startswith("cuda")


def _find_caller():
    """Return the innermost line of the project or of a user's file that has led to this call."""
    frame = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if file != __file__ and "site-packages" not in file and "/lib/python" not in file:
            return f"{file.removeprefix(f'{_PROJECT}/')}:{frame.f_lineno}"
        frame = frame.f_back
    return "torch itself"


class _Generator(torch.Generator):
    """This draws on the CPU, and remembers which device it was made for."""

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.is_for_gpu = _names_gpu(device)
        return generator

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return GPU if self.is_for_gpu else torch.device("cpu")


class PretendGpu(TorchFunctionMode):
    """Once it is installed, runs in the simulator with `device: cuda` use this mode.

    Attributes:
        faults: Each call that CUDA would refuse, or that waits where nothing may, with its line.
        calls: The number of calls that have run on the GPU.
    """

    def __init__(self):
        super().__init__()
        self.faults = set()
        self.calls = 0
        self._may_wait = True

    def install(self, monkeypatch):
        @contextmanager
        def use_gpu(device):
            with torch.random.fork_rng(devices=[]), self:
                yield

        monkeypatch.setattr(numerics, "_use_gpu", use_gpu)
        monkeypatch.setattr(torch, "Generator", _Generator)
        monkeypatch.setattr(torch.cuda, "manual_seed", lambda seed: None)

    @contextmanager
    def setting_waits(self, allowed):
        """Say whether the host may wait for the GPU within the block."""
        earlier, self._may_wait = self._may_wait, allowed
        try:
            yield
        finally:
            self._may_wait = earlier

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in _CALLS_WITHOUT_TENSORS:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._read_attribute(function, args[0])
        if name == "pin_memory":
            return args[0].clone()
        if name in ("to", "type_as", "cpu", "cuda"):
            return self._move(function, args[0], list(args[1:]), kwargs)
        if name in ("numpy", "__array__") and _is_on_gpu(args[0]):
            if not kwargs.get("force"):
                self._record("NumPy gets a CUDA tensor")
            self._note_wait(name)
            return args[0].detach().numpy().copy()
        return self._compute(function, args, kwargs)

    def _record(self, fault):
        self.faults.add(f"{_find_caller()}: {fault}")

    def _note_wait(self, name):
        if not self._may_wait:
            self._record(f"the host waits in {name}")

    def _read_attribute(self, getter, tensor):
        attribute = getattr(getter.__self__, "__name__", "")
        if not _is_on_gpu(tensor):
            return getter(tensor)
        # A sparse tensor's transpose is a copy, which needs a mark of its own.
        return _ANSWERS_OF_A_GPU_TENSOR.get(attribute, _mark(getter(tensor)))

    def _move(self, function, tensor, arguments, kwargs):
        name, was_on_gpu = function.__name__, _is_on_gpu(tensor)
        goes_to_gpu = {"cpu": False, "cuda": True}.get(name, was_on_gpu)
        if arguments and isinstance(arguments[0], torch.Tensor):
            goes_to_gpu = _is_on_gpu(arguments[0])
        elif arguments and isinstance(arguments[0], str | torch.device):
            goes_to_gpu, arguments[0] = _names_gpu(arguments[0]), "cpu"
        elif kwargs.get("device") is not None:
            goes_to_gpu, kwargs["device"] = _names_gpu(kwargs["device"]), "cpu"
        moved = tensor if name in ("cpu", "cuda") else function(tensor, *arguments, **kwargs)
        if goes_to_gpu != was_on_gpu:
            moved = moved.clone()  # The two copies must not share their mark.
            if was_on_gpu or not kwargs.get("non_blocking"):
                self._note_wait(name)
        return _mark(moved) if goes_to_gpu else moved

    def _compute(self, function, args, kwargs):
        name = function.__name__
        given = _list_tensors((args, kwargs))
        # `with torch.device(...)` is a mode too, and would get the call only after this one.
        if _device.CURRENT_DEVICE and function in _device._device_constructors():
            kwargs["device"] = kwargs.get("device") or _device.CURRENT_DEVICE
        if kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
            runs_on_gpu, kwargs["device"] = _names_gpu(kwargs["device"]), "cpu"
        elif name in ("__getitem__", "__setitem__"):
            runs_on_gpu = self._check_indexing(name, *args)
        elif name.startswith("new_") or name in _CALLS_ACROSS_DEVICES:
            runs_on_gpu = _is_on_gpu(given[0])
        else:
            runs_on_gpu = any(map(_is_on_gpu, given))
            # CUDA takes a CPU tensor without dimensions for a plain number, except to join it.
            strays = [each for each in given if each.dim() or name in ("cat", "stack")]
            if runs_on_gpu and not all(map(_is_on_gpu, strays)):
                self._record(f"{name} mixes devices")
        generator = kwargs.get("generator")
        if generator is not None and getattr(generator, "is_for_gpu", False) != runs_on_gpu:
            self._record(f"{name} has a generator for another device")

        result = function(*args, **kwargs)
        if not runs_on_gpu:
            return result
        self.calls += 1
        if name in _WAITING_CALLS or name in ("tensor", "new_tensor"):
            self._note_wait(name)
        if name == "as_tensor":  # Its result may share memory with something on the CPU.
            result = result.clone()
        return _mark(result)

    def _check_indexing(self, name, tensor, index, value=None):
        """Indices may lie on the CPU for any tensor, but on the GPU only for one that does too."""
        is_on_gpu, indices = _is_on_gpu(tensor), _list_tensors(index)
        if not is_on_gpu and any(each.dim() and _is_on_gpu(each) for each in indices):
            self._record("a CPU tensor gets an index from the GPU")
        has_values = isinstance(value, torch.Tensor) and value.dim()
        if indices and has_values and _is_on_gpu(value) != is_on_gpu:
            self._record(f"{name} mixes devices")
        if any(each.dtype == torch.bool and _is_on_gpu(each) for each in indices):
            self._note_wait("indexing by a mask")
        if is_on_gpu and any(each.dim() and not _is_on_gpu(each) for each in indices):
            self._note_wait("uploading an index")
        return is_on_gpu
