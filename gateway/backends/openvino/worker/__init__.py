"""What runs in the gateway's child processes: `main` serves one checkpoint, and `grammar_trial` tries grammars."""
