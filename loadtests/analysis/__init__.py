"""From raw measurements to figures, a verdict and its caveats."""
