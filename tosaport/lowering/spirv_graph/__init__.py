"""TOSA as a SPIR-V graph (SPV_ARM_graph), for Arm's ML SDK for Vulkan."""

from tosaport.lowering.spirv_graph.decoder import decode_graph
from tosaport.lowering.spirv_graph.encoder import encode_graph
from tosaport.lowering.spirv_graph.graph import Binding, SpirvGraph

__all__ = ["Binding", "SpirvGraph", "decode_graph", "encode_graph"]
