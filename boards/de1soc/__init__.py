"""The Terasic DE1-SoC."""
