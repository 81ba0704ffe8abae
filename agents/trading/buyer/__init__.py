"""The buyer publishes tasks, checks each matching, stores deliveries, and hands each one over once."""
