"""The platform finds, each round, the stable matching of tasks to sellers that is best for the tasks."""
