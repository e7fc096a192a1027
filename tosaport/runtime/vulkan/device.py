"""Finds and opens a Vulkan device, once for the process."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from tosaport.errors import ModelError, unknown_name
from tosaport.lowering.spirv.features import (
    INTEGER_DOT_PRODUCT,
    MAX_BINDING_BYTES,
    MAX_BINDINGS,
    PRESERVE_NAN,
)

__all__ = ["Device", "open_device", "reporting", "vk"]

DEVICE_VARIABLE = "TOSAPORT_VULKAN_DEVICE"

_INSTALL = (
    "install your GPU's Vulkan driver, or the software one: `apt install mesa-vulkan-drivers libvulkan1`, or "
    "`conda install -c conda-forge mesa-lavapipe libvulkan-loader`. `--device numpy` needs no driver"
)

try:
    import vulkan as vk
except OSError:
    raise ModelError(f"the Vulkan loader is missing; {_INSTALL}") from None

_VERSION_1_1, _VERSION_1_3 = vk.VK_MAKE_VERSION(1, 1, 0), vk.VK_MAKE_VERSION(1, 3, 0)
_DOT_PRODUCT = "VK_KHR_shader_integer_dot_product"
_FLOAT_CONTROLS = "VK_KHR_shader_float_controls"
_PORTABILITY = "VK_KHR_portability_enumeration"
_BEST_FIRST = (
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU,
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER,
)


@contextmanager
def reporting(action: str) -> Iterator[None]:
    """Turns the driver's error into ours."""
    try:
        yield
    except (vk.VkError, vk.VkException) as error:
        raise ModelError(f"Vulkan could not {action}: {type(error).__name__}") from None


class Device:
    """`lock` guards the one queue."""

    def __init__(self, physical: Any) -> None:
        self._properties = vk.vkGetPhysicalDeviceProperties(physical)
        self.name: str = self._properties.deviceName
        self.limits = {
            name: getattr(self._properties.limits, name) for name in (MAX_BINDINGS, MAX_BINDING_BYTES)
        }
        self._memory = vk.vkGetPhysicalDeviceMemoryProperties(physical)
        self.queue_family = _compute_families(physical)[0]
        offered = {entry.extensionName for entry in vk.vkEnumerateDeviceExtensionProperties(physical, None)}
        extensions = sorted(offered & {_DOT_PRODUCT, _FLOAT_CONTROLS, "VK_KHR_portability_subset"})
        has_dot_product = _DOT_PRODUCT in offered or self._properties.apiVersion >= _VERSION_1_3
        preserves_nan = _FLOAT_CONTROLS in offered and _preserves_nan(physical)
        self.features = [INTEGER_DOT_PRODUCT] * has_dot_product + [PRESERVE_NAN] * preserves_nan
        dot_product = vk.VkPhysicalDeviceShaderIntegerDotProductFeatures(shaderIntegerDotProduct=True)
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=self.queue_family, pQueuePriorities=[1.0])
        request = vk.VkDeviceCreateInfo(
            pNext=dot_product if has_dot_product else None,
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=extensions,
            # Every device has this. It keeps a damaged kernel inside its buffers.
            pEnabledFeatures=vk.VkPhysicalDeviceFeatures(robustBufferAccess=True),
        )
        self.handle = vk.vkCreateDevice(physical, request, None)
        self.queue = vk.vkGetDeviceQueue(self.handle, self.queue_family, 0)
        self.lock = threading.Lock()

    def mappable_memory_types(self, allowed: int) -> list[int]:
        """Those among the bit set `allowed` that the host can map, the device's own first."""
        needed = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
        flags = [
            self._memory.memoryTypes[index].propertyFlags for index in range(self._memory.memoryTypeCount)
        ]
        usable = [
            index for index, have in enumerate(flags) if allowed >> index & 1 and have & needed == needed
        ]
        return sorted(usable, key=lambda index: not flags[index] & vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)


def _preserves_nan(physical: Any) -> bool:
    controls = vk.VkPhysicalDeviceFloatControlsProperties()
    vk.vkGetPhysicalDeviceProperties2(physical, vk.VkPhysicalDeviceProperties2(pNext=controls))
    return bool(controls.shaderSignedZeroInfNanPreserveFloat32)


def _compute_families(physical: Any) -> list[int]:
    families = vk.vkGetPhysicalDeviceQueueFamilyProperties(physical)
    return [index for index, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]


def _physical_devices() -> list[Any]:
    try:
        # Without this, the loader hides drivers that sit on another API, such as MoltenVK.
        portable = any(
            entry.extensionName == _PORTABILITY for entry in vk.vkEnumerateInstanceExtensionProperties(None)
        )
        request = vk.VkInstanceCreateInfo(
            flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
            pApplicationInfo=vk.VkApplicationInfo(pApplicationName="tosaport", apiVersion=_VERSION_1_3),
            ppEnabledExtensionNames=[_PORTABILITY] if portable else [],
        )
        return list(vk.vkEnumeratePhysicalDevices(vk.vkCreateInstance(request, None)))
    except (vk.VkErrorIncompatibleDriver, vk.VkErrorInitializationFailed):
        return []


@cache
def open_device() -> Device:
    """The best device, among those whose name contains $TOSAPORT_VULKAN_DEVICE."""
    with reporting("open a device"):
        found = [(vk.vkGetPhysicalDeviceProperties(physical), physical) for physical in _physical_devices()]
        found.sort(key=lambda entry: _BEST_FIRST.index(entry[0].deviceType))
        usable = [
            (properties.deviceName, physical)
            for properties, physical in found
            if properties.apiVersion >= _VERSION_1_1 and _compute_families(physical)
        ]
        if not usable:
            raise ModelError(f"no Vulkan 1.1 device was found; {_INSTALL}")
        wanted = os.environ.get(DEVICE_VARIABLE, "")
        for name, physical in usable:
            if wanted.lower() in name.lower():
                return Device(physical)
        raise unknown_name("Vulkan device", wanted, (name for name, _ in usable))
