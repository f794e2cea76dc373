"""The Python of the built-in pipelines: each one's loader.py and picture.py, and its twins.

A twin is a tuned stand-in for a heavy query, in polars and NumPy.
<pipeline>/<table>.py is the twin of sql/<pipeline>/<table>.sql, and gives the same rows. Its steps
say which tables they read and write: see gridlake/engine/steps.py. The other modules hold
arithmetic that several twins share, or that is an idea of its own.

A grid here is one Series or array in reading order. On that dense index a join to a neighbour is
a shift, and a join on a cell is a gather. The gathers are spelled `series[index]`, which skips
the query planner that `Series.gather` goes through. NumPy stands in where it measured faster.
"""
