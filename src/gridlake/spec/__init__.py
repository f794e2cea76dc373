"""What SQL files define: tables, checks and whole pipelines. No input is read here.

model.py         the records that the rest builds: `Model`, `Check` and `Pipeline`. Start here
options.py       each option and setting, declared once
builtin.py       the built-in pipelines and the lake's own tables, from a cache
lineage.py       choosing tables by name, and finding all that they read
column_types.py  DuckDB's types, and what stands in for them in a file

One SQL file becomes a model in loader.py, with the settings that header.py finds above its query.

A folder becomes a pipeline in folder.py, in two stages:

1. reading.py finds what each file declares, and which tables it reads. It leaves the calls of other
   pipelines to calls.py, macros to macros.py and loops to loops.py. fingerprint.py says what counts
   as a change to a file.
2. binding.py has DuckDB plan each query against empty tables, which gives its columns.
"""
