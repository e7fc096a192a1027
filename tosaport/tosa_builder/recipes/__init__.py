"""Source-level operations as TOSA, each written once. Tensors are channels-last."""
