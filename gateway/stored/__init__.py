"""The formats that outlive a process or pass between programs. Each has its one reader and writer here."""
