"""A release policy decides how a site releases what it computes from its rows.

The engine never asks whether a run is private. It is given one `policy.ReleasePolicy`, and goes
through that wherever something that depends on rows is about to leave the site. The policy has a
part for each stage: `start.setup_release` for the statistics before round 1, its own methods for
training and evaluation, and `hooks.release_hooks` for a site that may release only so much.

`non_private` implements it without any noise. The private implementation is in `dsbo_node.privacy`,
which lies above the engine, and so does the factory that chooses between the two. No function has a
default policy, so code that forgets to pass one does not type-check.
"""
