"""A job and its inputs: which there are, which must run, and how each attempt is checked and kept.

The order in which that is done is in flows/.
"""
