"""The lake: the folder that holds every run as Parquet, and a catalog of views over those runs.

A *run* is one pipeline on one input, under a job's name. Its folder appears whole and never
changes. docs/lake.md describes the files. The modules, in an order for reading:

- The files: `records`, `store`, `definitions`, `model_index`.
- What they say of each input: `integrity`, `history`, `index`, `health`, `snapshot`.
- Showing them in DuckDB: `views`, `template`, `contents`, `debug_tables`, `catalog`.
- Maintenance: `verify`, `upkeep`.
- Writing and comparing rows: `parquet`, `result_files`, `json_values`, `comparing`.
"""
