"""This package writes a run file from what each site tells of its table.

Start at `site_description`, which defines what a site tells.

1. `table_inspection` reads one table and describes it, with the help of `id_columns`. No other
   module sees rows.
2. `description_file` writes a description as the JSON that `dsbo describe` gives, and reads it.
3. `study` joins the sites' descriptions into one run's settings, and finds where they disagree.
4. `column_table` shows the columns side by side, and `run_file` writes the settings as YAML.

`dsbo init --data` leaves out the second step. Nothing here may import torch, scipy or pandas, since
loading those takes longer than reading most tables.
"""
