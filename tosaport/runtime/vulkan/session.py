"""Owns one program's Vulkan objects, and records and submits its commands."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeAlias

from tosaport.runtime.vulkan.device import Device, vk

Work: TypeAlias = Callable[[Any], None]
"""Records a dispatch or a copy in the command buffer that it is given."""

_WORK_PER_SUBMISSION = 32
"""Windows and Android reset a GPU when one submission takes more than a few seconds."""

_WORK_STAGES = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
_WRITES = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
_READS = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT
_HOST_ACCESSES = vk.VK_ACCESS_HOST_READ_BIT | vk.VK_ACCESS_HOST_WRITE_BIT
"""The host also overwrites what kernels wrote: alarms, and state."""


class Session:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._cleanup = ExitStack()
        # At exit the driver may be gone before this would run, and the system frees everything anyway.
        weakref.finalize(self, self._cleanup.close).atexit = False
        request = vk.VkCommandPoolCreateInfo(queueFamilyIndex=device.queue_family)
        self._pool = self.create(vk.vkCreateCommandPool, vk.vkDestroyCommandPool, request)

    def create(self, create: Callable[..., Any], destroy: Callable[..., None], request: Any) -> Any:
        """An object that lives as long as the session."""
        created = create(self.device.handle, request, None)
        self._cleanup.callback(destroy, self.device.handle, created, None)
        return created

    def record(self, work: Sequence[Work]) -> list[Any]:
        """What `run` takes. Each piece of work sees what all earlier ones wrote, and so does the host."""
        starts = range(0, len(work), _WORK_PER_SUBMISSION)
        return [self._submission(work[start : start + _WORK_PER_SUBMISSION]) for start in starts]

    def run(self, submissions: Sequence[Any]) -> None:
        with self.device.lock:
            try:
                for submission in submissions:
                    vk.vkQueueSubmit(self.device.queue, 1, submission, None)
            finally:  # even on Ctrl-C, since the host may touch the buffers next
                vk.vkQueueWaitIdle(self.device.queue)

    def run_once(self, work: Work) -> None:
        submission = self._submission([work])
        self.run([submission])
        vk.vkFreeCommandBuffers(self.device.handle, self._pool, 1, submission.pCommandBuffers)

    def _submission(self, work: Sequence[Work]) -> Any:
        request = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        (recording,) = vk.vkAllocateCommandBuffers(self.device.handle, request)
        vk.vkBeginCommandBuffer(recording, vk.VkCommandBufferBeginInfo())
        for record in work:
            _barrier(recording, _WORK_STAGES, _READS | _WRITES)
            record(recording)
        _barrier(recording, vk.VK_PIPELINE_STAGE_HOST_BIT, _HOST_ACCESSES)
        vk.vkEndCommandBuffer(recording)
        return vk.VkSubmitInfo(pCommandBuffers=[recording])


def _barrier(recording: Any, stages: int, accesses: int) -> None:
    barrier = vk.VkMemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=accesses)
    vk.vkCmdPipelineBarrier(recording, _WORK_STAGES, stages, 0, 1, [barrier], 0, None, 0, None)
