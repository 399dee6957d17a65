"""The gateway's side of its child processes: it starts them, gives them work, and replaces those that die."""
