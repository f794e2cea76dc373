"""Computing one run's tables: the steps that write them, their order, and what a step is given."""
