"""A program's buffers in a device's memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import Array
from tosaport.lowering.spirv.plan import BINDING_ALIGNMENT, Span
from tosaport.runtime.vulkan.device import vk
from tosaport.runtime.vulkan.session import Session

_BLOCK_BYTES = 1 << 28
"""Buffers share allocations of up to this size, since a device may allow only 4,096."""

_STAGING_BYTES = 1 << 24
_LOCAL, _CACHED = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
_MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)


class Place(NamedTuple):
    """A byte of a VkBuffer. `mapped` is all of that buffer, if the host can see it."""

    handle: Any
    mapped: Array | None
    offset: int = 0


class DeviceMemory:
    """The buffers that the host uses in every call, `for_host`, lie where it can map them. The others lie in
    the device's own memory, which on a discrete GPU the host reaches only by copying."""

    def __init__(self, session: Session, sizes: Sequence[int], for_host: Collection[int]) -> None:
        self._session = session
        self._places: dict[int, Place] = {}
        for is_for_host in (True, False):
            chosen = {index: size for index, size in enumerate(sizes) if (index in for_host) == is_for_host}
            for block in _blocks(chosen):
                start = self._allocate(block[-1].offset + block[-1].size, is_for_host)
                self._places.update((span.buffer, start._replace(offset=span.offset)) for span in block)

    def place(self, span: Span) -> Place:
        start = self._places[span.buffer]
        return Place(start.handle, start.mapped, start.offset + span.offset)

    def read(self, span: Span) -> Array:
        _, mapped, offset = self.place(span)
        if mapped is not None:
            return mapped[offset : offset + span.size].copy()
        data = np.empty(span.size, np.uint8)
        for place, part, staged in self._staged_parts(span, data):
            self._copy(place, self._staging, part.size)
            part[:] = staged
        return data

    def write(self, span: Span, data: Array) -> None:
        _, mapped, offset = self.place(span)
        if mapped is not None:
            mapped[offset : offset + span.size] = data
            return
        for place, part, staged in self._staged_parts(span, data):
            staged[:] = part
            self._copy(self._staging, place, part.size)

    @cached_property
    def _staging(self) -> Place:
        return self._allocate(_STAGING_BYTES, for_host=True)

    def _staged_parts(self, span: Span, data: Array) -> Iterator[tuple[Place, Array, Array]]:
        """Where each part of `data` lies on the device, the part, and its room in the staging buffer."""
        assert self._staging.mapped is not None
        for start in range(0, span.size, _STAGING_BYTES):
            part = data[start : start + _STAGING_BYTES]
            yield (
                self.place(span._replace(offset=span.offset + start)),
                part,
                self._staging.mapped[: part.size],
            )

    def _copy(self, source: Place, target: Place, size: int) -> None:
        self._session.run_once(lambda recording: record_copy(recording, source, target, size))

    def _allocate(self, size: int, for_host: bool) -> Place:
        session, device = self._session, self._session.device
        if size > device.max_allocation_bytes:
            raise ModelError(
                f"a tensor takes {size:,} bytes, and {device.name} allows {device.max_allocation_bytes:,}"
            )
        request = vk.VkBufferCreateInfo(size=size, usage=_USAGE)
        buffer = session.create(vk.vkCreateBuffer, vk.vkDestroyBuffer, request)
        needs = vk.vkGetBufferMemoryRequirements(device.handle, buffer)
        for number, is_mappable in rank_memory_types(device.memory_flags, needs.memoryTypeBits, for_host):
            request = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=number)
            try:
                memory = session.create(vk.vkAllocateMemory, vk.vkFreeMemory, request)
            except (vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory):
                continue  # another heap may have room
            vk.vkBindBufferMemory(device.handle, buffer, memory, 0)
            if not is_mappable:
                return Place(buffer, None)
            return Place(buffer, np.frombuffer(vk.vkMapMemory(device.handle, memory, 0, size, 0), np.uint8))
        raise ModelError(f"{device.name} has no room for another {size:,} bytes")


def rank_memory_types(flags: Sequence[int], allowed: int, for_host: bool) -> list[tuple[int, bool]]:
    """The types among the bit set `allowed`, best first, each with whether the host can map it."""
    needed, preferred = (_MAPPABLE, _CACHED) if for_host else (0, _LOCAL)
    usable = [
        number
        for number, has in enumerate(flags)
        # Any other flag marks memory that needs a feature, or is for images.
        if allowed >> number & 1 and has & needed == needed and not has & ~(_LOCAL | _MAPPABLE | _CACHED)
    ]
    usable.sort(key=lambda number: not flags[number] & preferred)
    return [(number, flags[number] & _MAPPABLE == _MAPPABLE) for number in usable]


def record_copy(recording: Any, source: Place, target: Place, size: int) -> None:
    region = vk.VkBufferCopy(source.offset, target.offset, size)
    vk.vkCmdCopyBuffer(recording, source.handle, target.handle, 1, [region])


def _blocks(sizes: Mapping[int, int]) -> list[list[Span]]:
    """Buffers by the allocation that they share, each with its offset there."""
    blocks: list[list[Span]] = []
    end = _BLOCK_BYTES
    for buffer, size in sizes.items():
        if end + size > _BLOCK_BYTES:
            blocks.append([])
            end = 0
        blocks[-1].append(Span(buffer, end, size))
        end += size + -size % BINDING_ALIGNMENT
    return blocks
