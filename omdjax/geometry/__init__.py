"""A potential on a domain: the maps between points and dual points that optimizers use."""
