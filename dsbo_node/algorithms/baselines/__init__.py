"""These are the second-order methods that the paper compares with."""
