"""A model that ships settings for sentence-transformers is embedded by that library.

Those settings say how the tokens are pooled, which layers follow, whether the result has unit
length, how long a text may be, and which prompt it gets by default.
"""

import json
import logging
import zlib
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from dsbo_node.common.optional_dependencies import import_extra
from dsbo_node.data.pretrained.loading import ModelSource, get_network_options, use_transformers

MODULES = "modules.json"
_OTHER_SETTINGS = ("sentence_bert_config.json", "config_sentence_transformers.json")


class SentenceEmbedder:
    """This embeds texts as `SentenceTransformer.encode` does. `modules` lists its layers."""

    def __init__(
        self,
        source: ModelSource,
        modules: Path,
        prompt: str | None,
        device: str,
        dtype: torch.dtype,
    ) -> None:
        library = import_extra("sentence_transformers", "hf", f"the model hf:{source.name}")
        self._prompt = prompt
        self._files = [modules, *filter(None, map(source.find_file, _OTHER_SETTINGS))]
        for folder in _list_folders(source, modules):
            weights = source.find_file(f"{folder}/model.safetensors")
            if not weights and source.find_file(f"{folder}/pytorch_model.bin"):
                raise source.refuse(f"has only pickled weights in {folder}, which are never loaded")
            self._files += filter(None, [source.find_file(f"{folder}/config.json"), weights])
        logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
        with use_transformers(source.name):
            model = library.SentenceTransformer(
                source.name,
                device=device,
                model_kwargs=get_network_options(dtype),
                **source.options,
            )
        self._model = model.to(dtype)

    def embed(self, items: Sequence[str]) -> Tensor:
        embeddings: Tensor = self._model.encode(
            list(items),
            prompt=self._prompt,
            batch_size=len(items),
            convert_to_tensor=True,
            show_progress_bar=False,
        )
        return embeddings.cpu()

    def checksum_settings(self, start: int) -> int:
        """Continue a checksum over the settings, and the weights of the later layers."""
        for file in self._files:
            start = zlib.crc32(file.read_bytes(), start)
        return start


def _list_folders(source: ModelSource, modules: Path) -> list[str]:
    try:
        return [module["path"] for module in json.loads(modules.read_bytes()) if module["path"]]
    except (ValueError, KeyError, TypeError):
        raise source.refuse(f"has a damaged {MODULES}") from None
