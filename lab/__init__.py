"""Simulation, the papers' experiments, fault injection and the privacy audit."""
