"""This module puts low-rank adapters on a pretrained network (Hu et al., arXiv:2106.09685)."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from dsbo_node.common.optional_dependencies import import_extra
from dsbo_node.data.pretrained.loading import ModelSource, load_network, use_transformers
from dsbo_node.data.pretrained.preprocessing import PADDING, make_network_inputs

GROUPS_BY_LENGTH = 3  # On a CPU, a batch of texts is scored in so many groups of similar length.
_MASKED_ATTENTION = "always_masked"


def build_adapted_model(name: str, rank: int, reads_text: bool, outputs: int) -> nn.Module:
    """Return a `PeftModel`. Only its adapters, its head and any other new layers are trained."""
    peft = import_extra("peft", "hf", "lora")
    input_kind = "Sequence" if reads_text else "Image"
    network, new_parameters = load_network(
        ModelSource.resolve(name),
        f"AutoModelFor{input_kind}Classification",
        torch.get_default_dtype(),
        num_labels=outputs,
        ignore_mismatched_sizes=True,
    )
    if reads_text and network.config.pad_token_id is None:
        # A decoder needs a padding token in order to find the last token of each text.
        ends = network.config.eos_token_id
        network.config.pad_token_id = ends[0] if isinstance(ends, list) else ends
    if reads_text and network.config._attn_implementation == "sdpa":
        _always_mask_attention(network, name)
    new_layers = {parameter.rpartition(".")[0] for parameter in new_parameters}
    fully_trained = sorted(new_layers | _find_head_layers(network))
    default_targets = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.get(
        network.config.model_type
    )
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=rank,
        target_modules=default_targets or _find_adaptable_layers(network, fully_trained),
        modules_to_save=fully_trained,
    )
    # peft warns when it corrects one of its own settings for a kind of layer.
    with use_transformers(name), warnings.catch_warnings(action="ignore"):
        model: nn.Module = peft.get_peft_model(network, config)
    # In eval mode there is no dropout, and BatchNorm keeps the statistics that it came with.
    return model.eval()


def compute_scores(model: Any, features: Tensor) -> Tensor:
    """Return the logits for a batch of token ids or of pixels."""
    if features.is_floating_point() or not features.is_cpu:
        return _compute_logits(model, features)
    # Half of a batch of sentences is padding, which costs a CPU as much as the words do.
    lengths, order = (features != PADDING).sum(1).sort(stable=True)
    groups = zip(order.chunk(GROUPS_BY_LENGTH), lengths.chunk(GROUPS_BY_LENGTH), strict=True)
    logits = []
    for rows, group_lengths in groups:
        longest = int(group_lengths[-1])
        logits.append(_compute_logits(model, features[rows, :longest]))
    return torch.cat(logits)[order.argsort()]


def count_head_inputs(model: nn.Module) -> int:
    """Return how many values the model's last linear layer gets for a row."""
    linear_layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    return linear_layers[-1].in_features


def _always_mask_attention(network: Any, name: str) -> None:
    """Keep transformers from looking whether a batch has padding, which would wait for a GPU."""
    with use_transformers(name) as transformers:
        make_mask = transformers.AttentionMaskInterface()["sdpa"]

        def always_make_mask(*arguments: Any, **options: Any) -> Any:
            never_skip = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
            return make_mask(*arguments, **(options | never_skip))

        attend = transformers.AttentionInterface()["sdpa"]
        transformers.AttentionInterface.register(_MASKED_ATTENTION, attend)
        transformers.AttentionMaskInterface.register(_MASKED_ATTENTION, always_make_mask)
        network.set_attn_implementation(_MASKED_ATTENTION)


def _compute_logits(model: Any, features: Tensor) -> Tensor:
    padding_id = getattr(model.config, "pad_token_id", None) or 0
    logits: Tensor = model(**make_network_inputs(features, padding_id)).logits
    return logits


def _find_head_layers(network: Any) -> set[str]:
    """Return the names of the linear layers outside the base model.

    They are trained even if the files have a head of the right size, since it is for other classes.
    """
    base_layers = set(network.base_model.modules())
    return {
        name
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear) and layer not in base_layers
    }


def _find_adaptable_layers(network: Any, excluded: list[str]) -> list[str]:
    """Return the names of the linear layers and of the convolutions without groups."""
    names = []
    for name, layer in network.named_modules():
        is_plain_convolution = isinstance(layer, nn.Conv2d) and layer.groups == 1
        if name not in excluded and (isinstance(layer, nn.Linear) or is_plain_convolution):
            names.append(name)
    return names
