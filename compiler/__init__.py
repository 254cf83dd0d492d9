"""From a model and calibration samples to a program."""
