"""This package turns typed columns into a model's features.

Start at `table_encoder`. A `TableEncoder` is fitted to the statistics that the sites have agreed
on, and then transforms any table's rows. It has one of the `column_encoders` for each named column,
and a `sparse_encoder` for the indices of a LIBSVM file. `wild_cells` decides which values are so
far from all others that they count as missing. None of these imports torch.

`site_rows` has what a site does to its own rows before it trains on them, and `tensors` makes the
tensors. Texts and images have an encoder of their own.
"""
