"""This module loads a pretrained network from transformers, and embeds texts or images with it."""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dsbo_node.common.errors import SettingError
from dsbo_node.common.optional_dependencies import import_extra
from dsbo_node.common.progress import track
from dsbo_node.data.image_files import open_image
from dsbo_node.data.tensor_bytes import checksum

MAX_TOKENS = 512
PADDING = -1  # This pads token ids, so that one tensor also carries the attention mask.
EMBEDDING_BATCH_SIZE = 32


@contextmanager
def use_transformers(name: str) -> Iterator[Any]:
    """Yield the transformers package with its logs and progress bars off, and explain errors."""
    transformers = import_extra("transformers", "hf", f"the model hf:{name}")
    logs = transformers.logging
    verbosity = logs.get_verbosity()
    had_bars = logs.is_progress_bar_enabled()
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
    """Return the network in eval mode, and the names of the parameters that its files lack."""
    with use_transformers(name) as transformers:
        network, report = getattr(transformers, auto_class).from_pretrained(
            name,
            use_safetensors=True,  # Nothing is unpickled.
            trust_remote_code=False,
            attn_implementation=None,  # Its config.json could name code on the Hub for this.
            dtype=torch.get_default_dtype(),
            output_loading_info=True,
            **options,
        )
    mismatched = {mismatch[0] for mismatch in report["mismatched_keys"]}
    return network.eval(), set(report["missing_keys"]) | mismatched


def make_network_inputs(features: Tensor, padding_id: int = 0) -> dict[str, Tensor]:
    """Return a network's keyword arguments, from what `PretrainedEncoder.inputs` gave."""
    if features.is_floating_point():
        return {"pixel_values": features}
    is_token = features != PADDING
    return {"input_ids": features.where(is_token, padding_id), "attention_mask": is_token.long()}


class PretrainedEncoder:
    """This turns texts or images into a pretrained network's inputs, or into its embeddings.

    It loads the tokenizer or the image processor at once, and the network only when it is needed.
    """

    def __init__(self, name: str, reads_text: bool, device: str) -> None:
        self._name = name
        self._reads_text = reads_text
        self._device = device
        with use_transformers(name) as transformers:
            auto_class = (
                transformers.AutoTokenizer if reads_text else transformers.AutoImageProcessor
            )
            self._preprocessor = auto_class.from_pretrained(name, trust_remote_code=False)

    def inputs(self, items: Sequence[str]) -> Tensor:
        """Return token ids for texts, or pixels for the paths of images."""
        if not self._reads_text:
            images = [open_image(path) for path in items]
            pixels: Tensor = self._preprocessor(images, return_tensors="pt").pixel_values
            return pixels.to(torch.get_default_dtype())
        max_length = min(self._preprocessor.model_max_length, MAX_TOKENS)
        ids = self._preprocessor(list(items), truncation=True, max_length=max_length).input_ids
        # Some tokenizers give no token for an empty text.
        rows = [torch.tensor(row or [0]) for row in ids]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PADDING)

    @torch.no_grad()
    def embed(self, items: Sequence[str]) -> Tensor:
        """Return the mean of the last layer over each text's tokens, or over each image."""
        order = list(range(len(items)))
        if self._reads_text:  # Texts of similar length need little padding.
            order.sort(key=lambda row: len(items[row]))
        embeddings = []
        for first in track(range(0, len(items), EMBEDDING_BATCH_SIZE), "embedding rows"):
            rows = order[first : first + EMBEDDING_BATCH_SIZE]
            embeddings.append(self._embed_batch([items[row] for row in rows]))
        return torch.cat(embeddings)[torch.tensor(order).argsort()]

    def fingerprint(self, with_network: bool) -> int:
        """Return a checksum of the preprocessing, and optionally of the network's weights.

        Two sites with equal checksums get the same inputs, or the same embeddings, for an item.
        """
        if self._reads_text:
            settings = self._preprocessor.get_vocab()
        else:
            # The names of the processor's classes say nothing about what it computes.
            settings = {
                key: value
                for key, value in self._preprocessor.to_dict().items()
                if "type" not in key
            }
        crc = zlib.crc32(json.dumps(settings, sort_keys=True, default=str).encode())
        if not with_network:
            return crc
        encoder, new_parameters = self._encoder_and_new_parameters
        state = encoder.state_dict()
        return checksum((state[name] for name in state if name not in new_parameters), crc)

    def _embed_batch(self, items: Sequence[str]) -> Tensor:
        inputs = make_network_inputs(self.inputs(items).to(self._device))
        encoder, _ = self._encoder_and_new_parameters
        states: Tensor = encoder(**inputs).last_hidden_state
        if states.dim() == 4:  # A convolutional network gives (rows, channels, height, width).
            states = states.flatten(2).mT
        mask = inputs.get("attention_mask", torch.ones_like(states[:, :, 0]))[:, :, None]
        return ((states * mask).sum(1) / mask.sum(1)).cpu()

    @cached_property
    def _encoder_and_new_parameters(self) -> tuple[Any, set[str]]:
        network, new_parameters = load_network(self._name, "AutoModel")
        encoder = network.get_encoder() if network.config.is_encoder_decoder else network
        return encoder.to(self._device), new_parameters
