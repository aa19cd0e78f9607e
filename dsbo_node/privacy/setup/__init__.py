"""These modules make the releases of a private run's set-up, starting from `release`."""
