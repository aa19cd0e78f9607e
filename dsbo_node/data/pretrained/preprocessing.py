"""This module turns texts into a pretrained network's tokens, and image files into its pixels."""

import json
import math
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from dsbo_node.data.image_files import open_image
from dsbo_node.data.pretrained.loading import ModelSource, use_transformers

MAX_TOKENS = 512
PADDING = -1  # This pads token ids, so that one tensor also carries the attention mask.
RESERVED_POSITIONS = 2  # RoBERTa and its relatives count positions from 2.
# Its tokens show what a tokenizer does with capitals, accents, digits and spaces.
_EXAMPLE_TEXT = "The NAÏVE Café  sold 12.5 kg to 東京, didn't it?"


def make_network_inputs(features: Tensor, padding_id: int = 0) -> dict[str, Tensor]:
    """Return a network's keyword arguments, from what `Preprocessor.prepare` gave."""
    if features.is_floating_point():
        return {"pixel_values": features}
    is_token = features != PADDING
    return {"input_ids": features.where(is_token, padding_id), "attention_mask": is_token.long()}


class Preprocessor:
    """This holds a model's tokenizer or image processor. A `prompt` goes before each text.

    Attributes:
        max_tokens: A longer text is cut.
    """

    def __init__(self, source: ModelSource, reads_text: bool, prompt: str | None = None) -> None:
        self.reads_text = reads_text
        self._prompt = prompt or ""
        self.max_tokens = MAX_TOKENS
        with use_transformers(source.name) as transformers:
            if not reads_text:
                # Left to choose, sites with torchvision would resize in another way than the rest.
                self._processor = transformers.AutoImageProcessor.from_pretrained(
                    source.name, backend="pil", **source.options
                )
                return
            config = transformers.AutoConfig.from_pretrained(source.name, **source.options)
            self._processor = transformers.AutoTokenizer.from_pretrained(
                source.name, **source.options
            )
        limit = self._processor.model_max_length
        positions = getattr(config.get_text_config(), "max_position_embeddings", None)
        if positions and limit > positions > RESERVED_POSITIONS:  # The tokenizer knows no limit.
            limit = positions - RESERVED_POSITIONS
        self.max_tokens = min(limit, MAX_TOKENS)

    @property
    def padding_id(self) -> int:
        return self._processor.pad_token_id or 0

    def prepare(self, items: Sequence[str]) -> Tensor:
        """Return token ids for texts, or pixels for the paths of images."""
        if not self.reads_text:
            return self._prepare_images([open_image(path) for path in items])
        texts = [self._prompt + item for item in items]
        ids = self._processor(texts, truncation=True, max_length=self.max_tokens).input_ids
        # Some tokenizers give no token for an empty text.
        rows = [torch.tensor(row or [0]) for row in ids]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PADDING)

    def prepare_example(self) -> Tensor:
        """Return the inputs for one made-up item, on which a network can be tried."""
        if self.reads_text:
            return self.prepare([_EXAMPLE_TEXT])
        return self._prepare_images([Image.radial_gradient("L").convert("RGB")])

    def checksum_settings(self) -> int:
        """Return a checksum of the vocabulary, or of the image processor's settings."""
        if self.reads_text:
            return _checksum_json(self._processor.get_vocab())
        # The names of the processor's classes say nothing about what it computes.
        settings = self._processor.to_dict()
        return _checksum_json({key: settings[key] for key in settings if "type" not in key})

    def checksum_rules(self) -> int:
        """Return a checksum of how texts are cut into tokens, which the vocabulary does not say."""
        if not self.reads_text:
            return 0
        # The example may have no word that a vocabulary knows, so some of its own are tried too.
        words = sorted(self._processor.get_vocab())
        texts = [_EXAMPLE_TEXT, *map(str.upper, words[:: math.ceil(len(words) / 50)])]
        return _checksum_json([self.prepare(texts).tolist(), self.max_tokens])

    def _prepare_images(self, images: list[Any]) -> Tensor:
        pixels: Tensor = self._processor(images, return_tensors="pt").pixel_values
        return pixels.to(torch.get_default_dtype())


def _checksum_json(content: Any) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True, default=str).encode())
