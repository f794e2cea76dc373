"""One module a pipeline, named after its folder in sql/. Each declares a `PIPELINE`."""
