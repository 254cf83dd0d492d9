"""The engine, in Amaranth."""
