"""This module embeds texts or images with any network of transformers, or else refuses it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dsbo_node.common.errors import SettingError, join_limited
from dsbo_node.data.pretrained.loading import ModelSource, load_network, shorten_error
from dsbo_node.data.pretrained.preprocessing import PADDING, Preprocessor, make_network_inputs
from dsbo_node.data.tensor_bytes import checksum


class NetworkEmbedder:
    """An embedding is the mean of the last layer, over a text's tokens or over an image.

    A network for both texts and images, such as CLIP, gives what its tower for these has pooled.

    Files may lack weights that no embedding needs, such as BERT's pooler. Those that they lack are
    made NaN, where transformers would draw them at random, so any use of them shows.
    """

    def __init__(
        self, source: ModelSource, preprocessor: Preprocessor, device: str, dtype: torch.dtype
    ) -> None:
        self._source = source
        self._preprocessor = preprocessor
        self._device = device
        self._dtype = dtype
        network, missing = load_network(source, "AutoModel", dtype)
        state = network.state_dict()
        addresses = {state[name].data_ptr() for name in missing if name in state}
        if hasattr(network.config, "mask_ratio"):  # A masked autoencoder would hide most patches.
            network.config.mask_ratio = 0.0

        tower = "text_model" if preprocessor.reads_text else "vision_model"
        self._is_tower = hasattr(network, "text_model") and hasattr(network, "vision_model")
        if self._is_tower:
            network = getattr(network, tower)
        elif network.config.is_encoder_decoder or hasattr(network, "decoder"):
            network = network.get_encoder()
        state = network.state_dict()  # A part names its tensors differently than the whole.
        self._missing = [name for name in state if state[name].data_ptr() in addresses]
        self._network = network.to(device)
        self._require_usable()

    def embed(self, items: Sequence[str]) -> Tensor:
        return self._require_finite(self._embed_inputs(self._preprocessor.prepare(items)))

    def checksum_weights(self, start: int) -> int:
        state = self._network.state_dict()
        return checksum((state[name] for name in state if name not in self._missing), start)

    def _require_usable(self) -> None:
        example = self._preprocessor.prepare_example()
        try:
            first, second = (self._embed_inputs(example) for _ in range(2))
        except Exception as error:  # Each kind of network has its own way to need other inputs.
            kind = "texts" if self._preprocessor.reads_text else "images"
            raise self._source.refuse(f"cannot embed {kind} ({shorten_error(error)})") from None
        if not _are_close(self._require_finite(first), second):
            raise self._source.refuse("gives one item another embedding each time")
        for name, tensor in self._network.state_dict().items():
            if name in self._missing and tensor.is_floating_point():
                tensor.fill_(math.nan)
        # Attention can turn NaN into zeros, so a finite embedding alone would prove nothing.
        if self._missing and not _are_close(first, self._embed_inputs(example)):
            raise self._refuse_missing()

    def _require_finite(self, embeddings: Tensor) -> Tensor:
        if embeddings.isfinite().all():
            return embeddings
        if self._missing:
            raise self._refuse_missing()
        raise self._source.refuse("gives embeddings that are not finite")

    def _refuse_missing(self) -> SettingError:
        names = join_limited(self._missing, 3)
        return self._source.refuse(f"lacks weights that its network needs: {names}")

    @torch.no_grad()
    def _embed_inputs(self, features: Tensor) -> Tensor:
        features = features.to(self._device, self._dtype if features.is_floating_point() else None)
        if self._is_tower:
            pooled: Tensor = self._network(**self._make_tower_inputs(features)).pooler_output
            return pooled.cpu()
        inputs = make_network_inputs(features)
        states: Tensor = self._network(**inputs).last_hidden_state
        if states.dim() == 4:  # A convolutional network gives (rows, channels, height, width).
            states = states.flatten(2).mT
        mask = inputs.get("attention_mask", torch.ones_like(states[:, :, 0]))[:, :, None]
        return ((states * mask).sum(1) / mask.sum(1)).cpu()

    def _make_tower_inputs(self, features: Tensor) -> dict[str, Any]:
        """Pad texts to the full length and mask nothing, since such towers were trained so."""
        if features.is_floating_point():
            return make_network_inputs(features)
        room = self._preprocessor.max_tokens - features.shape[1]
        padded = torch.nn.functional.pad(features, (0, room), value=PADDING)
        return {
            "input_ids": make_network_inputs(padded, self._preprocessor.padding_id)["input_ids"]
        }


def _are_close(first: Tensor, second: Tensor) -> bool:
    tolerance = max(1e-3, 4 * torch.finfo(first.dtype).eps)
    return bool((first - second).norm() <= tolerance * first.norm())
