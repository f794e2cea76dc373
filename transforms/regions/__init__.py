"""The twins of the queries in sql/regions/."""
