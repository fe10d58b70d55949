"""Reads a potential's structure from its jaxpr, and turns it into a curve for the solvers."""
