"""What the machine has and what is installed on it, found without JAX."""
