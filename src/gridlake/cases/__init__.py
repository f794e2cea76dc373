"""`gridlake test`: running the test cases of pipelines and of a project's models.

folders.py       what a case's folder holds, and where the cases are
tables.py        its tables as CSV files
of_pipelines.py  a pipeline's case, which is a run with some tables given
of_models.py     a project's case, which gives tables to the models
verdicts.py      comparing the tables with those that are expected
"""
