"""What agents send each other, whatever carries it."""
