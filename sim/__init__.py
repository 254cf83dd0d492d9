"""The golden model and the simulated devices."""
