"""What any part of gridlake may use: errors, threads, the disk, DuckDB, buckets and arrays."""
