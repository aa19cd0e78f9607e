"""With these keys, each pair of sites derives the masks that hide their shares of every sum."""

from dataclasses import dataclass
from typing import Self

from dsbo_node.summaries.base import Summary
from dsbo_node.summaries.disclosure import Disclosure, Topic
from dsbo_node.summaries.encoding import Bytes

# Of two sites, each can subtract its own share from a total, so masks would hide nothing.
FEWEST_MASKED_SITES = 3


@dataclass(frozen=True)
class SignedKey:
    """This is a site's public key for one epoch. Without TLS, the other two fields are empty."""

    public_key: Bytes
    certificate_chain: Bytes
    signature: Bytes


@dataclass(frozen=True)
class MaskKeys(Summary):
    """These are the sites' keys, by the sites' names."""

    disclosures = (
        Disclosure.public(Topic.SETTINGS, "a public key for masks, and its certificate"),
    )

    by_site: dict[str, SignedKey]

    def join(self, other: Self) -> "MaskKeys":
        return MaskKeys(other.by_site | self.by_site)
