"""The twin of the queries in sql/windows/."""
