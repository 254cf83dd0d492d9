"""The network zoo, training and the demo model."""
