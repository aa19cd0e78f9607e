"""This module declares what the links' handshakes and the lifecycle's signals disclose.

They do not pass through a `Transport`, and none is computed from rows. A handshake carries the
run's settings. The signals say which round a site has reached, who the members are, what its
folder holds (see `inventory`), and that it has failed.
"""

from dsbo_node.summaries.disclosure import Disclosure, Topic

SETTINGS = Disclosure.public(
    Topic.SETTINGS,
    "the run file's settings, the variables' shapes, and checksums of code and pretrained networks",
)
PROGRESS = Disclosure.public(Topic.PROGRESS, "rounds, checkpoints held, members, and bytes sent")
ERRORS = Disclosure(
    Topic.ERRORS,
    plain="the kind of a failure, and its cause only where that is made of the above",
    private="that the site has failed",
)

SIGNAL_DISCLOSURES = (SETTINGS, PROGRESS, ERRORS)
