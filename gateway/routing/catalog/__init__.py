"""What one config says: its backends, its targets and the names that lead to them. A reload builds a new catalog."""
