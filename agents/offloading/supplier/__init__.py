"""The supplier offers servers, checks each round's selection, runs tasks, and releases noised outcomes."""
