"""Runs SPIR-V kernels on a Vulkan driver. Each segment is recorded once and submitted whole."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import Array
from tosaport.lowering.spirv.features import MAX_BINDING_BYTES, MAX_BINDINGS
from tosaport.lowering.spirv.plan import (
    BINDING_ALIGNMENT,
    Command,
    Copy,
    Dispatch,
    KernelProgram,
    Segment,
    Span,
)
from tosaport.runtime.kernel_plan import PlanExecutor
from tosaport.runtime.spirv.decoding import decode_kernels
from tosaport.runtime.vulkan.device import Device, open_device, reporting, vk

_ALLOCATION_BYTES = 1 << 28
"""Buffers share allocations of up to this size, since a device may allow only 4,096."""

_FOREVER = (1 << 64) - 1
_STORAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
_COMPUTE = vk.VK_PIPELINE_BIND_POINT_COMPUTE
_WORK_STAGES = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
_WRITES = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
_READS = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT


class _Pipeline(NamedTuple):
    handle: Any
    layout: Any
    set_layout: Any


class VulkanExecutor(PlanExecutor):
    def __init__(self, program: KernelProgram) -> None:
        self._device = open_device()
        _check_device(self._device, program)
        # A driver trusts its input, and would crash on what this rejects.
        decode_kernels(program)
        self._handle = self._device.handle
        self._cleanup = ExitStack()
        # At exit the driver may be gone before this would run, and the system frees everything anyway.
        weakref.finalize(self, self._cleanup.close).atexit = False
        self._places: list[tuple[Any, int]] = []
        self._recordings: dict[tuple[Segment, int, int], Any] = {}
        with reporting("allocate the program's buffers"):
            super().__init__(program, self._allocate([buffer.size for buffer in program.buffers]))
        for index, buffer in enumerate(program.buffers):
            if buffer.data is not None:
                self.initialize(index)
        with reporting("build the program's pipelines"):
            self._prepare(program.dispatches())

    def execute(self, segment: Segment, start: int, stop: int) -> None:
        with self._device.lock, reporting("run the program"):
            if (segment, start, stop) not in self._recordings:
                self._recordings[segment, start, stop] = self._record(segment.commands[start:stop])
            vk.vkQueueSubmit(self._device.queue, 1, self._recordings[segment, start, stop], self._fence)
            vk.vkWaitForFences(self._handle, 1, [self._fence], True, _FOREVER)
            vk.vkResetFences(self._handle, 1, [self._fence])

    def _create(self, create: Callable[..., Any], destroy: Callable[..., None], request: Any) -> Any:
        created = create(self._handle, request, None)
        self._cleanup.callback(destroy, self._handle, created, None)
        return created

    def _allocate(self, sizes: Sequence[int]) -> list[Array]:
        groups: list[list[tuple[int, int]]] = []
        end = _ALLOCATION_BYTES
        for size in sizes:
            if end + size > _ALLOCATION_BYTES:
                groups.append([])
                end = 0
            groups[-1].append((end, size))
            end += size + -size % BINDING_ALIGNMENT
        memory = []
        for group in groups:
            buffer, mapped = self._mapped_buffer(sum(group[-1]))
            self._places += [(buffer, offset) for offset, _ in group]
            memory += [mapped[offset : offset + size] for offset, size in group]
        return memory

    def _mapped_buffer(self, size: int) -> tuple[Any, Array]:
        transfer = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        request = vk.VkBufferCreateInfo(size=size, usage=vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | transfer)
        buffer = self._create(vk.vkCreateBuffer, vk.vkDestroyBuffer, request)
        needs = vk.vkGetBufferMemoryRequirements(self._handle, buffer)
        for kind in self._device.mappable_memory_types(needs.memoryTypeBits):
            request = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
            try:
                memory = self._create(vk.vkAllocateMemory, vk.vkFreeMemory, request)
            except (vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory):
                continue  # the mappable part of a GPU's own memory may be small
            vk.vkBindBufferMemory(self._handle, buffer, memory, 0)
            return buffer, np.frombuffer(vk.vkMapMemory(self._handle, memory, 0, size, 0), np.uint8)
        raise ModelError(f"{self._device.name} has no room for another {size:,} bytes")

    def _prepare(self, dispatches: Sequence[Dispatch]) -> None:
        self._fence = self._create(vk.vkCreateFence, vk.vkDestroyFence, vk.VkFenceCreateInfo())
        request = vk.VkCommandPoolCreateInfo(queueFamilyIndex=self._device.queue_family)
        self._command_pool = self._create(vk.vkCreateCommandPool, vk.vkDestroyCommandPool, request)
        self._pipelines = {key: self._pipeline(*key) for key in dict.fromkeys(map(_signature, dispatches))}
        total = sum(len(dispatch.bindings) for dispatch in dispatches)
        sizes = [vk.VkDescriptorPoolSize(type=_STORAGE, descriptorCount=total + 1)]
        request = vk.VkDescriptorPoolCreateInfo(maxSets=len(dispatches) + 1, pPoolSizes=sizes)
        pool = self._create(vk.vkCreateDescriptorPool, vk.vkDestroyDescriptorPool, request)
        self._sets = {dispatch: self._descriptor_set(pool, dispatch) for dispatch in dispatches}

    def _pipeline(self, name: str, binding_count: int) -> _Pipeline:
        bindings = [
            vk.VkDescriptorSetLayoutBinding(
                binding=binding,
                descriptorType=_STORAGE,
                descriptorCount=1,
                stageFlags=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            )
            for binding in range(binding_count)
        ]
        request = vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings)
        set_layout = self._create(vk.vkCreateDescriptorSetLayout, vk.vkDestroyDescriptorSetLayout, request)
        request = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[set_layout])
        layout = self._create(vk.vkCreatePipelineLayout, vk.vkDestroyPipelineLayout, request)
        binary = self.program.kernels[name]
        request = vk.VkShaderModuleCreateInfo(codeSize=len(binary), pCode=binary)
        shader = self._create(vk.vkCreateShaderModule, vk.vkDestroyShaderModule, request)
        stage = vk.VkPipelineShaderStageCreateInfo(
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT, module=shader, pName="main"
        )
        request = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
        (pipeline,) = vk.vkCreateComputePipelines(self._handle, vk.VK_NULL_HANDLE, 1, [request], None)
        self._cleanup.callback(vk.vkDestroyPipeline, self._handle, pipeline, None)
        return _Pipeline(pipeline, layout, set_layout)

    def _descriptor_set(self, pool: Any, dispatch: Dispatch) -> Any:
        layouts = [self._pipelines[_signature(dispatch)].set_layout]
        request = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=layouts)
        (descriptors,) = vk.vkAllocateDescriptorSets(self._handle, request)
        ranges = [vk.VkDescriptorBufferInfo(*self._place(span), span.size) for span in dispatch.bindings]
        write = vk.VkWriteDescriptorSet(
            dstSet=descriptors,
            dstBinding=0,
            descriptorCount=len(ranges),
            descriptorType=_STORAGE,
            pBufferInfo=ranges,
        )
        vk.vkUpdateDescriptorSets(self._handle, 1, [write], 0, None)
        return descriptors

    def _place(self, span: Span) -> tuple[Any, int]:
        buffer, offset = self._places[span.buffer]
        return buffer, offset + span.offset

    def _record(self, commands: Sequence[Command]) -> Any:
        request = vk.VkCommandBufferAllocateInfo(commandPool=self._command_pool, commandBufferCount=1)
        (recording,) = vk.vkAllocateCommandBuffers(self._handle, request)
        vk.vkBeginCommandBuffer(recording, vk.VkCommandBufferBeginInfo())
        for command in commands:
            if isinstance(command, Copy | Dispatch):
                _barrier(recording, _WORK_STAGES, _READS | _WRITES)
                self._record_command(recording, command)
        _barrier(recording, vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_ACCESS_HOST_READ_BIT)
        vk.vkEndCommandBuffer(recording)
        return vk.VkSubmitInfo(pCommandBuffers=[recording])

    def _record_command(self, recording: Any, command: Copy | Dispatch) -> None:
        if isinstance(command, Copy):
            (source, start), (target, target_start) = self._place(command.source), self._place(command.target)
            vk.vkCmdCopyBuffer(
                recording, source, target, 1, [vk.VkBufferCopy(start, target_start, command.source.size)]
            )
            return
        pipeline = self._pipelines[_signature(command)]
        vk.vkCmdBindPipeline(recording, _COMPUTE, pipeline.handle)
        vk.vkCmdBindDescriptorSets(recording, _COMPUTE, pipeline.layout, 0, 1, [self._sets[command]], 0, None)
        vk.vkCmdDispatch(recording, *command.workgroups)


def _signature(dispatch: Dispatch) -> tuple[str, int]:
    return dispatch.kernel, len(dispatch.bindings)


def _barrier(recording: Any, stages: int, accesses: int) -> None:
    barrier = vk.VkMemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=accesses)
    vk.vkCmdPipelineBarrier(recording, _WORK_STAGES, stages, 0, 1, [barrier], 0, None, 0, None)


def _check_device(device: Device, program: KernelProgram) -> None:
    dispatches = program.dispatches()
    needs = {
        MAX_BINDINGS: max((len(dispatch.bindings) for dispatch in dispatches), default=0),
        MAX_BINDING_BYTES: max(
            (span.size for dispatch in dispatches for span in dispatch.bindings), default=0
        ),
    }
    lacking = [feature for feature in program.features if feature not in device.features]
    lacking += [f"{name}={need}" for name, need in needs.items() if need > device.limits[name]]
    if lacking:
        has = ",".join([*device.features, *(f"{name}={limit}" for name, limit in device.limits.items())])
        raise ModelError(
            f"the kernels need {', '.join(lacking)}, which {device.name} lacks; "
            f"convert again with --vulkan-features {has}"
        )
