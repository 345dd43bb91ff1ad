"""Training: data, synthetic haze, losses and the loop."""
