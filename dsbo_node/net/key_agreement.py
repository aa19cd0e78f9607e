"""In each epoch, the members exchange fresh public keys, from which they derive their masks.

A key passes through other sites, any of which could put its own in its place. So under TLS each
site signs its key with the one of its certificate, for this epoch and these members only.
"""

import json
from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from dsbo_node.common.errors import RunError
from dsbo_node.masking.pairwise_masks import PairwiseMasks, list_partners
from dsbo_node.net.security import TlsCredentials
from dsbo_node.summaries.base import MergeFunction
from dsbo_node.summaries.mask_keys import MaskKeys, SignedKey


def agree_on_masks(
    name: str,
    members: Sequence[str],
    epoch: int,
    credentials: TlsCredentials | None,
    merge: MergeFunction,
) -> PairwiseMasks:
    """Exchange keys with all members, and return the masks of the site `name`."""

    def describe(site: str, public_key: bytes) -> bytes:
        return json.dumps(["dsbo mask key", epoch, list(members), site, public_key.hex()]).encode()

    private_key = X25519PrivateKey.generate()
    own_key = private_key.public_key().public_bytes_raw()
    own = SignedKey(own_key, b"", b"")
    if credentials:
        own = SignedKey(own_key, credentials.chain, credentials.sign(describe(name, own_key)))
    keys = merge(MaskKeys({name: own})).by_site
    number = members.index(name)
    try:
        if keys.keys() != set(members) or keys[name] != own:
            raise ValueError("some are missing or changed")
        for site in (members[partner] for partner in list_partners(number, len(members))):
            key = keys[site]
            if credentials:
                message = describe(site, key.public_key)
                credentials.verify(site, key.certificate_chain, message, key.signature)
        return PairwiseMasks(number, private_key, [keys[site].public_key for site in members])
    except ValueError as error:
        raise RunError(
            f"{name} refuses the keys for masking that it has been passed: {error}; a node on the "
            "way may have swapped one, so check them all before you go on",
            public=True,
        ) from None
