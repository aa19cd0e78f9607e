"""These modules release the gradients of each step: `oracle` adds noise to clipped sums."""
