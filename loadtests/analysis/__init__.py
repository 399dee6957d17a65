"""From raw records to figures, a verdict and its caveats."""
