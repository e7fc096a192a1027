"""Runs SPIR-V kernels on a Vulkan driver. Each segment is recorded once, and submitted for every call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from tosaport.errors import ModelError
from tosaport.ir import Array
from tosaport.lowering.spirv.features import FLOAT_MODES, MAX_BINDING_BYTES, MAX_BINDINGS
from tosaport.lowering.spirv.plan import Copy, Dispatch, KernelProgram, Mark, Segment, Span
from tosaport.runtime.kernel_plan import PlanExecutor
from tosaport.runtime.spirv.decoding import decode_kernels
from tosaport.runtime.vulkan.device import Device, open_device, reporting, vk
from tosaport.runtime.vulkan.memory import DeviceMemory, record_copy
from tosaport.runtime.vulkan.session import Session

_STORAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
_COMPUTE = vk.VK_PIPELINE_BIND_POINT_COMPUTE


class _Layout(NamedTuple):
    of_set: Any
    of_pipeline: Any


class VulkanExecutor(PlanExecutor):
    def __init__(self, program: KernelProgram) -> None:
        super().__init__(program)
        self._device = open_device()
        _check_device(self._device, program)
        # A driver trusts its input, and would crash on what this rejects.
        decode_kernels(program)
        self._submissions: dict[tuple[Segment, int, int], list[Any]] = {}
        with reporting("allocate the program's buffers"):
            self._session = Session(self._device)
            sizes = [buffer.size for buffer in program.buffers]
            self._memory = DeviceMemory(self._session, sizes, program.host_buffers())
        self.initialize(index for index, buffer in enumerate(program.buffers) if buffer.has_contents)
        with reporting("build the program's pipelines"):
            self._prepare(program.dispatches())

    def read(self, span: Span) -> Array:
        with reporting("read a buffer"):
            return self._memory.read(span)

    def write(self, span: Span, data: Array) -> None:
        with reporting("write a buffer"):
            self._memory.write(span, data)

    def execute(self, segment: Segment, start: int, stop: int) -> None:
        with reporting("run the program"):
            if (segment, start, stop) not in self._submissions:
                commands = segment.commands[start:stop]
                work = [
                    partial(self._record, command) for command in commands if not isinstance(command, Mark)
                ]
                self._submissions[segment, start, stop] = self._session.record(work)
            self._session.run(self._submissions[segment, start, stop])

    def _prepare(self, dispatches: Sequence[Dispatch]) -> None:
        signatures = dict.fromkeys(map(_signature, dispatches))
        self._layouts = {count: self._layout(count) for count in {count for _, count in signatures}}
        self._pipelines = {signature: self._pipeline(*signature) for signature in signatures}
        total = sum(len(dispatch.bindings) for dispatch in dispatches)
        sizes = [vk.VkDescriptorPoolSize(type=_STORAGE, descriptorCount=total + 1)]
        request = vk.VkDescriptorPoolCreateInfo(maxSets=len(dispatches) + 1, pPoolSizes=sizes)
        pool = self._session.create(vk.vkCreateDescriptorPool, vk.vkDestroyDescriptorPool, request)
        distinct = dict.fromkeys(dispatch.bindings for dispatch in dispatches)
        self._sets = {bindings: self._descriptor_set(pool, bindings) for bindings in distinct}

    def _layout(self, binding_count: int) -> _Layout:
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
        of_set = self._session.create(
            vk.vkCreateDescriptorSetLayout, vk.vkDestroyDescriptorSetLayout, request
        )
        request = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[of_set])
        return _Layout(
            of_set, self._session.create(vk.vkCreatePipelineLayout, vk.vkDestroyPipelineLayout, request)
        )

    def _pipeline(self, name: str, binding_count: int) -> Any:
        binary = self.program.kernels[name]
        request = vk.VkShaderModuleCreateInfo(codeSize=len(binary), pCode=binary)
        shader = self._session.create(vk.vkCreateShaderModule, vk.vkDestroyShaderModule, request)
        stage = vk.VkPipelineShaderStageCreateInfo(
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT, module=shader, pName="main"
        )
        request = vk.VkComputePipelineCreateInfo(stage=stage, layout=self._layouts[binding_count].of_pipeline)
        return self._session.create(_create_pipeline, vk.vkDestroyPipeline, request)

    def _descriptor_set(self, pool: Any, bindings: Sequence[Span]) -> Any:
        layouts = [self._layouts[len(bindings)].of_set]
        request = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=layouts)
        (descriptors,) = vk.vkAllocateDescriptorSets(self._device.handle, request)
        ranges = [
            vk.VkDescriptorBufferInfo(place.handle, place.offset, span.size)
            for span, place in zip(bindings, map(self._memory.place, bindings), strict=True)
        ]
        write = vk.VkWriteDescriptorSet(
            dstSet=descriptors,
            dstBinding=0,
            descriptorCount=len(ranges),
            descriptorType=_STORAGE,
            pBufferInfo=ranges,
        )
        vk.vkUpdateDescriptorSets(self._device.handle, 1, [write], 0, None)
        return descriptors

    def _record(self, command: Copy | Dispatch, recording: Any) -> None:
        if isinstance(command, Copy):
            source, target = map(self._memory.place, command)
            record_copy(recording, source, target, command.source.size)
            return
        layout = self._layouts[len(command.bindings)].of_pipeline
        vk.vkCmdBindPipeline(recording, _COMPUTE, self._pipelines[_signature(command)])
        vk.vkCmdBindDescriptorSets(recording, _COMPUTE, layout, 0, 1, [self._sets[command.bindings]], 0, None)
        vk.vkCmdDispatch(recording, *command.workgroups)


def _signature(dispatch: Dispatch) -> tuple[str, int]:
    return dispatch.kernel, len(dispatch.bindings)


def _create_pipeline(device: Any, request: Any, allocator: None) -> Any:
    return vk.vkCreateComputePipelines(device, vk.VK_NULL_HANDLE, 1, [request], allocator)[0]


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
        absent = [f"{mode}=false" for mode in FLOAT_MODES if mode not in device.features]
        limits = [f"{name}={limit}" for name, limit in device.limits.items()]
        has = ",".join([*device.features, *absent, *limits])
        raise ModelError(
            f"the kernels need {', '.join(lacking)}, which {device.name} lacks; "
            f"convert again with --vulkan-features {has}"
        )
