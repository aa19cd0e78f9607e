"""This package defines everything that a site sends to other sites, apart from protocol framing.

A site sends three kinds of message:

- A summary goes through `Transport.merge`. `base` says what a summary is, and this package's other
  modules define all that exist.
- A tensor goes through `Transport.mix`, `swap`, `agree` or `average`, with a
  `tensor_disclosures.TensorDisclosureKind`.
- Handshakes and the lifecycle's signals go over the links themselves; see
  `control_message_disclosures`.

Each declares its `disclosure.Disclosure`s. From those, `catalog` derives the list that users see,
and a private run's transport decides what may pass. Nothing here imports torch.
"""
