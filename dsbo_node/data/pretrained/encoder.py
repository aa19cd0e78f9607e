"""This module joins a pretrained model's parts, and says by what sites recognise the model."""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

from dsbo_node.common.progress import track
from dsbo_node.config.data import TableData
from dsbo_node.data.input_spec import PretrainedRecord
from dsbo_node.data.pretrained.loading import ModelSource
from dsbo_node.data.pretrained.network_embedder import NetworkEmbedder
from dsbo_node.data.pretrained.preprocessing import Preprocessor
from dsbo_node.data.pretrained.sentence_embedder import MODULES, SentenceEmbedder

EMBEDDING_BATCH_SIZE = 32


class PretrainedEncoder:
    """This turns a table's texts or images into a network's inputs, and perhaps into embeddings.

    Two sites with the same `checksum` and `record` get the same of both for an item.

    Args:
        reference: What follows `hf:` in the run file.
        embeds: Whether the network is loaded, and not only its tokenizer or image processor.
        dtype: The type in which the network is kept and computes, if not the run's.
    """

    def __init__(
        self,
        reference: str,
        settings: TableData,
        device: str,
        *,
        embeds: bool,
        dtype: torch.dtype | None = None,
    ) -> None:
        source = ModelSource.resolve(reference)
        self.preprocessor = Preprocessor(source, bool(settings.text), settings.prompt)
        self.checksum = zlib.crc32(
            (settings.prompt or "").encode(), self.preprocessor.checksum_settings()
        )
        self.record = PretrainedRecord(
            commit=source.commit, rules=self.preprocessor.checksum_rules()
        )
        self._embedder: NetworkEmbedder | SentenceEmbedder | None = None
        if not embeds:
            return
        dtype = dtype or torch.get_default_dtype()
        # This refuses a broken network, which sentence-transformers would use all the same.
        self._embedder = NetworkEmbedder(source, self.preprocessor, device, dtype)
        self.checksum = self._embedder.checksum_weights(self.checksum)
        if settings.text and settings.pooling == "auto" and (modules := source.find_file(MODULES)):
            self._embedder = None  # The network need not be in memory twice.
            self._embedder = SentenceEmbedder(source, modules, settings.prompt, device, dtype)
            self.checksum = self._embedder.checksum_settings(self.checksum)

    def embed(self, items: Sequence[str]) -> Tensor:
        """Return an embedding for each text, or for each path of an image."""
        assert self._embedder
        order = list(range(len(items)))
        if self.preprocessor.reads_text:  # Texts of similar length need little padding.
            order.sort(key=lambda row: len(items[row]))
        embeddings = []
        for first in track(range(0, len(items), EMBEDDING_BATCH_SIZE), "embedding rows"):
            rows = order[first : first + EMBEDDING_BATCH_SIZE]
            embeddings.append(self._embedder.embed([items[row] for row in rows]))
        return torch.cat(embeddings).to(torch.get_default_dtype())[torch.tensor(order).argsort()]
