"""Logged experience, in the formats that `Runner.dataset` takes."""
