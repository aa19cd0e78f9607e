"""Whoever passes the sites' public keys on cannot put its own in their place."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from dsbo import RunError
from dsbo_node.net.key_agreement import agree_on_masks
from dsbo_node.net.security import TlsCredentials
from dsbo_node.planning.plan import Plan
from dsbo_node.summaries.mask_keys import MaskKeys
from launcher.commands.certs import issue_certificates
from tests.support.builders import addressed, small, through_hubs, write
from tests.support.outputs import log_of
from tests.support.patched_nodes import environment_with
from tests.support.processes import cli, wait_until

MEMBERS = ("a", "b", "c")
SWAPPING_SITE = """
    from dataclasses import replace
    from dsbo_node.summaries.mask_keys import MaskKeys

    def join(self, other, honest=MaskKeys.join):
        keys = honest(self, other).by_site
        if "c" in keys:
            keys = keys | {"c": replace(keys["c"], public_key=self.by_site["b"].public_key)}
        return MaskKeys(keys)

    MaskKeys.join = join
"""
# To see or swap a key, a hub would have to answer in the callee's place.
ANSWERING_HUB = """
    import asyncio, os
    from dsbo_node.net import hub_service, tunnels

    async def connect(self, _, context):
        await context.write(b"")
        own_server = await asyncio.open_connection(*os.environ["HUB"].split(":"))
        await tunnels.pump(context, *own_server)

    hub_service.HubService._connect = connect
"""


def publish_key(name, credentials, epoch=1, members=MEMBERS):
    """Return the signed key that a site would send."""
    sent = []
    with pytest.raises(RunError):
        agree_on_masks(name, members, epoch, credentials, lambda own: sent.append(own) or own)
    return sent[0].by_site[name]


@pytest.mark.parametrize(
    "forgery", ["none", "key", "hub's signature", "foreign authority", "old epoch", "other members"]
)
def test_only_the_key_that_a_site_has_signed_for_this_epoch_is_taken(tmp_path, forgery):
    file = write(tmp_path, small(topology=through_hubs(MEMBERS), tls={"path": "certs"}))
    for folder in ("certs", "foreign"):
        issue_certificates(file, Path(folder), requests=(), days=1)
    tls = Plan.read(file).run.tls
    a, b, c, hub = (TlsCredentials.read(tls, name) for name in (*MEMBERS, "hub"))
    stranger = TlsCredentials.read(tls.model_copy(update={"path": Path("foreign")}), "c")
    another_key = X25519PrivateKey.generate().public_key().public_bytes_raw()
    given = {
        "none": publish_key("c", c),
        "key": replace(publish_key("c", c), public_key=another_key),
        "hub's signature": publish_key("c", hub),
        "foreign authority": publish_key("c", stranger),
        "old epoch": publish_key("c", c, epoch=0),
        "other members": publish_key("c", c, members=(*MEMBERS, "d")),
    }[forgery]

    def merge(own):
        return MaskKeys(own.by_site | {"b": publish_key("b", b), "c": given})

    if forgery == "none":
        assert agree_on_masks("a", MEMBERS, 1, a, merge).sites == 3
    else:
        with pytest.raises(RunError, match="may have swapped one"):
            agree_on_masks("a", MEMBERS, 1, a, merge)


@pytest.mark.slow
def test_a_site_that_swaps_a_key_on_its_way_ends_the_run(spawn, tmp_path):
    file = write(tmp_path, small(topology=addressed("abc"), tls={"path": "certs"}))
    assert cli("certs", file).returncode == 0
    cheating = os.environ | environment_with(SWAPPING_SITE)
    nodes = [
        spawn("node", file, "--name", name, "--out", name, env=cheating if name == "b" else None)
        for name in "abc"
    ]
    assert "may have swapped one" in nodes[0].communicate()[1]
    assert [node.wait() for node in nodes] == [1, 1, 1]
    assert not list(Path().rglob("metrics.jsonl"))


@pytest.mark.slow
def test_a_hub_that_answers_in_a_sites_place_is_refused(spawn, tmp_path):
    topology = through_hubs(MEMBERS)
    file = write(tmp_path, small(topology=topology, tls={"path": "certs"}))
    assert cli("certs", file).returncode == 0
    cheating = environment_with(ANSWERING_HUB) | {"HUB": topology["nodes"]["hub"]["address"]}
    spawn("node", file, "--name", "hub", "--out", "hub", env=os.environ | cheating)
    wait_until(lambda: "listening" in log_of("hub", "hub"))
    site = cli("node", file, "--name", "a", "--out", "a", "--set", "timeouts.start=2s")
    assert site.returncode == 1
    assert "through hub, it gave" in site.stderr and "connect" in site.stderr
    assert "linked" not in log_of("a", "a")
