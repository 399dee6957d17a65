"""The `bench` and `report` commands."""
