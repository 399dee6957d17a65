"""The gateway's side of its child processes: it loads them and gives them work."""
