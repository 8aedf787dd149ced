"""What JAX needs: devices, compiling, keys, on-device totals, memory and profiling."""
