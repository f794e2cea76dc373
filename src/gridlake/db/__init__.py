"""Working with DuckDB, whatever the tables are."""
