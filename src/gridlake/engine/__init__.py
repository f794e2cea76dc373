"""A job and its runs: which inputs must run, and how tables are planned, written and checked.

The order in which that is done is in flows/.
"""
