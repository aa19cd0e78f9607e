"""The second-order methods that the paper compares with."""
