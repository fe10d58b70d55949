"""Numerical methods that maximise `<theta, x> - R(x)`, on arrays whose last axis is a point."""
