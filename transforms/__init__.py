"""Tuned twins of the heavy SQL steps: frames in, frames out, no I/O.

A grid here is one Series or array in reading order. On that dense index a join to a neighbour is
a shift, and a join on a cell is a gather. The gathers are spelled `series[index]`, which skips
the query planner that `Series.gather` goes through. NumPy stands in where it measured faster.
"""
