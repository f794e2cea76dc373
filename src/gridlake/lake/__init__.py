"""The lake: folders of Parquet that appear whole, and a catalog of views over them."""
