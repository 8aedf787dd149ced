"""The ways of training an agent, behind the protocols in `protocols.py`."""
