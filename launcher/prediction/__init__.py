"""A finished run's model: predictions, coefficients and exports."""
