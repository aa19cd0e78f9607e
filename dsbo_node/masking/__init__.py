"""This package hides each site's share of a sum, so that only the total can be seen.

A site writes its numbers as integers of a fixed width. It then adds one random stream for each
other site, which that site subtracts. Whatever a site sends is therefore uniformly random, and so
is the sum of any group of sites but the whole. In the total the streams cancel exactly, so a result
does not depend on the keys. This is the scheme of Bonawitz et al., "Practical secure aggregation
for privacy-preserving machine learning" (2017). It needs none of their secret sharing, because a
lost link ends the epoch, and the next one has new keys.

`fixed_point` turns numbers into words, `pairwise_masks` gives the streams, and `pending_sums` joins
the two. `summary_numbers` finds the numbers in a summary, and `tensor_messages` cuts tensors into
messages. Nothing here does any I/O; `net.masked_transport` sends the words.
"""
