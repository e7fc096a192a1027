"""The names of the stages and devices, which the command line needs before it imports numpy."""

STAGES = ("tosa", "linalg", "spirv", "spirv-graph")
DEVICES = ("numpy", "vulkan")
