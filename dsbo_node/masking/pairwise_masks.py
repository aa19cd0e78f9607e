"""Each pair of sites derives a secret key, whose stream one adds and the other subtracts."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from dsbo_node.masking.fixed_point import WORD_BYTES, Words

# In a larger run, a site pairs only with the nearest ones round a circle, so that its work is
# bounded. It then takes a coalition of this many to learn more than the total of the rest.
MOST_PARTNERS = 32


def list_partners(site: int, sites: int) -> list[int]:
    """Return the numbers of the sites with which this one shares a key."""
    reach = MOST_PARTNERS // 2
    return sorted({(site + offset) % sites for offset in range(-reach, reach + 1)} - {site})


class PairwiseMasks:
    """This holds one site's keys for one epoch. They are never stored.

    Args:
        site: The site's number.
        public_keys: Each site's public key for X25519, in the order of their numbers.
    """

    def __init__(
        self, site: int, private_key: X25519PrivateKey, public_keys: Sequence[bytes]
    ) -> None:
        self.sites = len(public_keys)
        self._site = site
        self._uses = 0
        self._keys = {}
        for partner in list_partners(site, self.sites):
            secret = private_key.exchange(X25519PublicKey.from_public_bytes(public_keys[partner]))
            first, second = sorted((site, partner))
            purpose = b"dsbo masks" + public_keys[first] + public_keys[second]
            self._keys[partner] = HKDF(SHA256(), 32, salt=None, info=purpose).derive(secret)

    def draw_streams(self, words: int, layout: bytes) -> Iterator[tuple[Words, bool]]:
        """Return each partner's next stream, and whether this site must subtract it.

        Streams cancel only between sites that give the same `layout`. So no number of one site is
        ever seen added to another kind of number from a second one.
        """
        self._uses += 1
        nonce = hashlib.sha256(self._uses.to_bytes(8, "little") + layout).digest()[:12]
        counter, zeros = modes.CTR(nonce + bytes(4)), bytes(words * WORD_BYTES)
        return (
            (
                np.frombuffer(
                    Cipher(algorithms.AES(key), counter).encryptor().update(zeros), np.uint64
                ),
                partner < self._site,
            )
            for partner, key in self._keys.items()
        )
