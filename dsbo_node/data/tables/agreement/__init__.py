"""In this package, sites compare their columns and agree on one encoder, before round 1.

It has three parts, of which the first two need no run and import no torch:

1. `measuring` turns one site's table into `profiles`, and into statistics that join.
2. `comparison` compares each profile with the total of all, and returns disagreements with the
   settings that mend them. Its rules are in `headers`, `units`, `levels` and `classes`.
3. `protocol` has the merges by which a run does both. Start at `exact_protocol`, which is the
   shorter way through them; `privacy.setup.table_agreement` is the other. `stored_encoder` checks
   files that come when the encoder is fixed already.
"""
