"""What is sent, and when: the same for every target, given a seed."""
