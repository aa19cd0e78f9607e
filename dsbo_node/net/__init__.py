"""This package connects neighbouring nodes, through the Mixing service of `proto/mixing.proto`.

`connector.py` opens a gRPC stream for each edge, `link.py` keeps one stream going, and `mesh.py`
holds all of a node's links. Those run on the event loop. `transport.py` runs in the engine's
thread, and reaches them only through the queues of a `ConnectionEpoch`. `masked_transport.py` hides
each site's share of a sum, with the keys from `key_agreement.py`.

`channels.py` dials a node. Between sites that accept no connections, it does so through one of the
`tunnels.py` that a `hub_service.py` makes, and that the callee's `hub_client.py` waits for.
"""
