"""What is known of each backend and target now. It outlives a reload, and changes only through named events."""
