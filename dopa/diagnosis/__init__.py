"""Trying this machine out, in other processes: JAX keeps a card once it has looked at it."""
