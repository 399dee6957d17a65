"""The `bench`, `report` and `eval` commands."""
