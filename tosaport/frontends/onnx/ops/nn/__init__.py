"""Neural network layers in float."""
