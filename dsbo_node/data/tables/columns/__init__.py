"""This package works out what a file's columns mean, and turns a `RawTable` into a `TypedTable`.

Start at `table_typing`. It calls `training_table` or `prediction_table`, which give each column its
role, and use the other modules in this order:

1. `file_columns` gives the columns the run's names, and finds each one's settings.
2. `column_parser` decides whether a column holds numbers, times or categories.
   `number_parser` and `time_parser` settle what holds for the whole file, such as its decimal mark.
   Most columns are `plain_numbers`, which are parsed many at a time. Any other is taken apart into
   its distinct texts, as `cells`, for `formatted_numbers`, `times` or `categories` to parse.
3. `identifiers` finds the columns that only number or name the rows.

`typed_table` and `column_types` define the result. What the cells show beyond doubt is inferred,
and told in `notes`. What they leave open is refused, with the key of the run file that settles it.
"""
