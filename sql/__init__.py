"""A folder for each pipeline, and in it a file for each table. `gridlake.graph` reads them."""
