"""What is known of values that the protocol leaves open, such as the results of atomics."""
