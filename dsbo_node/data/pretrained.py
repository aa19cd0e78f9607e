"""A pretrained network from transformers: its inputs, and its embedding of a text or an image."""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dsbo_node.data.pictures import open_image
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.errors import SettingError
from dsbo_node.extras import require

MOST_TOKENS = 512
PADDING = -1  # among token ids, so that one tensor carries the mask too
ROWS_AT_ONCE = 32


@contextmanager
def loading(name: str) -> Iterator[Any]:
    """Gives transformers, without its reports and progress bars."""
    transformers = require("transformers", "hf", f"the model hf:{name}")
    logs = transformers.logging
    verbosity, had_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, ImportError) as error:
        cause = " ".join(str(error).split())[:300]
        raise SettingError(
            "problem.params.model",
            f"cannot load hf:{name}: {cause}; name a model of the Hugging Face Hub or a folder, "
            "with safetensors weights, that reads the kind of column that `data` names",
        ) from None
    finally:
        logs.set_verbosity(verbosity)
        if had_bars:
            logs.enable_progress_bar()


def load_network(name: str, auto_class: str, **options: Any) -> tuple[Any, set[str]]:
    """The network in eval mode, and the names of the parameters that its files lack."""
    with loading(name) as transformers:
        network, report = getattr(transformers, auto_class).from_pretrained(
            name,
            use_safetensors=True,  # nothing is unpickled
            trust_remote_code=False,
            attn_implementation=None,  # its config.json could name code on the Hub for this
            dtype=torch.get_default_dtype(),
            output_loading_info=True,
            **options,
        )
    return network.eval(), {*report["missing_keys"], *(key[0] for key in report["mismatched_keys"])}


def network_inputs(features: Tensor, padding_id: int = 0) -> dict[str, Tensor]:
    """From what `Pretrained.inputs` gave."""
    if features.is_floating_point():
        return {"pixel_values": features}
    is_token = features != PADDING
    return {"input_ids": features.where(is_token, padding_id), "attention_mask": is_token.long()}


class Pretrained:
    """Owns the tokenizer or image processor, and the frozen network once it is asked to embed."""

    def __init__(self, name: str, reads_text: bool, device: str) -> None:
        self._name, self._reads_text, self._device = name, reads_text, device
        with loading(name) as transformers:
            kind = transformers.AutoTokenizer if reads_text else transformers.AutoImageProcessor
            self._preparer = kind.from_pretrained(name, trust_remote_code=False)

    def inputs(self, items: Sequence[str]) -> Tensor:
        """Token ids for texts, or pixels for the paths of images."""
        if not self._reads_text:
            pixels: Tensor = self._preparer(
                [*map(open_image, items)], return_tensors="pt"
            ).pixel_values
            return pixels.to(torch.get_default_dtype())
        longest = min(self._preparer.model_max_length, MOST_TOKENS)
        ids = self._preparer(list(items), truncation=True, max_length=longest).input_ids
        rows = [torch.tensor(row or [0]) for row in ids]  # some tokenizers leave "" empty
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PADDING)

    @torch.no_grad()
    def embed(self, items: Sequence[str]) -> Tensor:
        """The last layer's mean over the tokens, or over the image."""
        by_length = sorted(range(len(items)), key=lambda row: len(items[row]) * self._reads_text)
        pieces = []
        for first in range(0, len(items), ROWS_AT_ONCE):
            features = self.inputs([items[row] for row in by_length[first : first + ROWS_AT_ONCE]])
            inputs = network_inputs(features.to(self._device))
            states = self._network[0](**inputs).last_hidden_state
            states = states.flatten(2).mT if states.dim() == 4 else states
            counted = inputs.get("attention_mask", torch.ones_like(states[:, :, 0]))[:, :, None]
            pieces.append(((states * counted).sum(1) / counted.sum(1)).cpu())
        return torch.cat(pieces)[torch.tensor(by_length).argsort()]

    def fingerprint(self, with_network: bool) -> int:
        """Equal only where texts or images get the same inputs, and the same embedding."""
        known = self._preparer.get_vocab() if self._reads_text else self._preparer.to_dict()
        stable = {
            key: value for key, value in known.items() if self._reads_text or "type" not in key
        }
        found = zlib.crc32(json.dumps(stable, sort_keys=True, default=str).encode())
        if not with_network:
            return found
        network, fresh = self._network
        return checksum((v for name, v in network.state_dict().items() if name not in fresh), found)

    @cached_property
    def _network(self) -> tuple[Any, set[str]]:
        network, fresh = load_network(self._name, "AutoModel")
        encoder = network.get_encoder() if network.config.is_encoder_decoder else network
        return encoder.to(self._device), fresh
