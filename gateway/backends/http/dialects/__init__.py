"""What each engine does its own way. `openai` is the common ground, and the others override it."""
