"""A policy as a program that runs without dopa."""
