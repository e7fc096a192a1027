"""What one invocation computes: 32-bit expressions and loops, and every element type in terms of them."""
