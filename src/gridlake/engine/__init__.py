"""A job and its runs: which inputs must run, and how tables are planned, written and checked.

A *job* is a pipeline with its inputs and options, and a *run* is the job's work on one input. The
order in which the work is done is in flows/. Start with run.py, steps.py and plan.py.

- Jobs: job.py defines one, and job_setup.py makes it. pipelines.py finds its pipeline, loaders.py
  the Python that loads its input, and option_values.py the values of its options.
- Which inputs run: inputs.py finds them, arrays.py saves those that are in memory, source.py
  fingerprints them, and attempts.py compares them with the lake. missing_inputs.py and
  kept_inputs.py deal with those whose files have gone.
- One run: run.py is what a step works with, together with bands.py, saved.py and
  stored_tables.py. steps.py declares steps, and plan.py orders them. calls.py and call_inputs.py
  add the steps of the pipelines that it calls.
- Loading an input: grids.py, cells.py, lines.py, further_inputs.py, step_lengths.py and
  ground_scale.py.
- Writing a table: querying.py by its SQL, halos.py by its SQL in bands, and functions.py by a
  user's Python.
- Ending a run: checking.py runs the audits and checks, results.py has what users get back, and
  debugging.py and loop_log.py serve `--debug`.
- Reading published runs: stored_runs.py gives the tables of one run, and routes.py and
  references.py answer a query from only the runs that it needs.
"""
