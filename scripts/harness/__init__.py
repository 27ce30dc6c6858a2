"""What scripts/accuracy and scripts/bench are made of. It needs only the standard library."""
