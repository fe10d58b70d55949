"""What it takes to get along with JAX and XLA. There is no mathematics here."""
