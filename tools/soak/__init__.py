"""Concurrent loaders under random rollbacks and faults, checked against an exact table."""
