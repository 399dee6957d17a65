"""What a run measured, and the bench folder that stores it."""
