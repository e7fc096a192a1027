"""Finds and opens a Vulkan device, once for the process."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from tosaport.errors import ModelError, unknown_name
from tosaport.lowering.spirv.features import FLOAT_MODES, INTEGER_DOT_PRODUCT, MAX_BINDING_BYTES, MAX_BINDINGS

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

_VERSION_1_1, _VERSION_1_2, _VERSION_1_3 = (vk.VK_MAKE_VERSION(1, minor, 0) for minor in (1, 2, 3))
_DOT_PRODUCT = "VK_KHR_shader_integer_dot_product"
_FLOAT_CONTROLS = "VK_KHR_shader_float_controls"
_PORTABILITY = "VK_KHR_portability_enumeration"
_SUBSET = "VK_KHR_portability_subset"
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
    except vk.VkErrorDeviceLost:
        open_device.cache_clear()
        raise ModelError(
            f"Vulkan could not {action}: the GPU was reset, as happens when a kernel runs for seconds; "
            "load the program again, or use --device numpy"
        ) from None
    except (vk.VkError, vk.VkException) as error:
        raise ModelError(f"Vulkan could not {action}: {type(error).__name__}") from None


class Device:
    """`features` and `limits` are those that kernels can use, by name. `lock` guards the one queue."""

    def __init__(self, physical: Any) -> None:
        properties = vk.vkGetPhysicalDeviceProperties(physical)
        limits, version = properties.limits, properties.apiVersion
        offered = {entry.extensionName for entry in vk.vkEnumerateDeviceExtensionProperties(physical, None)}
        self.name: str = properties.deviceName
        self.driver_version: int = properties.driverVersion
        self.limits = {
            MAX_BINDINGS: min(
                limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers
            ),
            MAX_BINDING_BYTES: limits.maxStorageBufferRange,
        }
        allocation = _more_properties(physical, vk.VkPhysicalDeviceMaintenance3Properties())
        self.max_allocation_bytes: int = allocation.maxMemoryAllocationSize
        memory = vk.vkGetPhysicalDeviceMemoryProperties(physical)
        self.memory_flags = [memory.memoryTypes[n].propertyFlags for n in range(memory.memoryTypeCount)]
        self.features: list[str] = []
        if _DOT_PRODUCT in offered or version >= _VERSION_1_3:
            self.features.append(INTEGER_DOT_PRODUCT)
        if _FLOAT_CONTROLS in offered or version >= _VERSION_1_2:
            controls = _more_properties(physical, vk.VkPhysicalDeviceFloatControlsProperties())
            self.features += [name for name in FLOAT_MODES if getattr(controls, name)]
        self.queue_family = _compute_families(physical)[0]
        self.handle = self._open(physical, sorted(offered & {_DOT_PRODUCT, _FLOAT_CONTROLS, _SUBSET}))
        self.queue = vk.vkGetDeviceQueue(self.handle, self.queue_family, 0)
        self.lock = threading.Lock()

    def _open(self, physical: Any, extensions: list[str]) -> Any:
        dot_product = vk.VkPhysicalDeviceShaderIntegerDotProductFeatures(shaderIntegerDotProduct=True)
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=self.queue_family, pQueuePriorities=[1.0])
        # This keeps a damaged kernel inside its buffers. Only a driver on top of another API may lack it.
        is_robust = vk.vkGetPhysicalDeviceFeatures(physical).robustBufferAccess
        request = vk.VkDeviceCreateInfo(
            pNext=dot_product if INTEGER_DOT_PRODUCT in self.features else None,
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=extensions,
            pEnabledFeatures=vk.VkPhysicalDeviceFeatures(robustBufferAccess=is_robust),
        )
        return vk.vkCreateDevice(physical, request, None)


def _more_properties(physical: Any, structure: Any) -> Any:
    vk.vkGetPhysicalDeviceProperties2(physical, vk.VkPhysicalDeviceProperties2(pNext=structure))
    return structure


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
