"""The sized layout, which bf_create makes and in which an owned filter is published."""
