"""The GPUs that this worker may use. Nothing here starts CUDA, which would not survive a fork."""

import ctypes
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from celery_allot.worker.host.memory import PageFaults


class _Device(NamedTuple):
    uuid: str
    model: str
    instances: tuple[str, ...] | None
    """The UUIDs of its MIG instances, or None when MIG is off."""


def gpu_ids(environ: Mapping[str, str]) -> tuple[str, ...]:
    """Ids to put in a task's CUDA_VISIBLE_DEVICES."""
    devices = _devices()
    visible = environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return tuple(dict.fromkeys(_inherited(visible, devices)))
    if not devices:
        return ()
    if "SLURM_JOB_ID" in environ:
        # Slurm unsets the variable for a job with no GPUs, and by default does not hide the node's.
        granted = environ.get("SLURM_STEP_GPUS") or environ.get("SLURM_JOB_GPUS") or ""
        numbers = [int(each) for each in granted.split(",") if each.isdecimal()]
        if len(numbers) < len(devices):
            return tuple(devices[each].uuid for each in numbers if each < len(devices))
    # NVML counts in bus order and CUDA fastest first, so among mixed models an index is ambiguous.
    same_order = (
        len({device.model for device in devices}) == 1
        or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    )
    if same_order and all(device.instances is None for device in devices):
        return tuple(map(str, range(len(devices))))
    return tuple(
        uuid
        for device in devices
        for uuid in ((device.uuid,) if device.instances is None else device.instances)
    )


def gpu_model(ids: Collection[str], environ: Mapping[str, str]) -> str | None:
    """The model of these devices, if they surely are all of one."""
    devices = (_devices() if ids else None) or []
    models: set[str] = set()
    for each in ids:
        found = [x for x in devices if x.uuid.startswith(each) or each in (x.instances or ())]
        if each.isdecimal() and environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
            found = devices[int(each) : int(each) + 1]
        models.update(device.model for device in found or devices)
    return models.pop() if len(models) == 1 else None


def cuda_started() -> bool:
    """Whether this process has initialised CUDA already."""
    torch_cuda = sys.modules.get("torch.cuda")
    if torch_cuda is not None and torch_cuda.is_initialized():
        return True
    return _driver.started() is not None


def finish_work() -> bool:
    """Waits for this process's kernels. Returns False if CUDA is left in an error."""
    if not (driver := _driver.started()):
        return True
    count, device, flags, is_active = (ctypes.c_int() for _ in range(4))
    driver.cuDeviceGetCount(ctypes.byref(count))
    for ordinal in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(is_active))
        if not is_active.value:
            continue
        context = ctypes.c_void_p()
        if (
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
            or driver.cuCtxPushCurrent_v2(context)
            or driver.cuCtxSynchronize()
            or driver.cuCtxPopCurrent_v2(ctypes.byref(context))
            or driver.cuDevicePrimaryCtxRelease_v2(device)
        ):
            return False
    return True


def start_nvml() -> Any:
    """The module, or None without it or without a driver."""
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def memory_pools(nvml: Any) -> list[tuple[object, int]]:
    """The handle and the memory of each device or MIG instance that we may open."""
    pools = []
    for handle in _handles(nvml):
        instances = _instances(nvml, handle)
        for each in [handle] if instances is None else instances:
            with suppress(nvml.NVMLError):
                pools.append((each, int(nvml.nvmlDeviceGetMemoryInfo(each).total)))
    return pools


class _Driver:
    """CUDA's library, once something else has loaded it."""

    def __init__(self) -> None:
        self._library: Any = None
        self._faults = PageFaults()

    def started(self) -> Any:
        # A miss goes through the whole search path, so it is not repeated for nothing.
        if not self._library and self._faults.have_changed():
            try:
                self._library = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
            except OSError:
                # Those of the search itself do not count.
                self._faults.have_changed()
        # Until cuInit has run, this answers CUDA_ERROR_NOT_INITIALIZED and changes nothing.
        if self._library and not self._library.cuDeviceGetCount(ctypes.byref(ctypes.c_int())):
            return self._library
        return None


_driver = _Driver()


def _inherited(visible: str, devices: list[_Device] | None) -> Iterator[str]:
    """As CUDA reads the variable: the list ends at the first entry that names no device."""
    for entry in (entry.strip() for entry in visible.split(",")):
        if entry.isascii() and entry.isdecimal():
            if devices is not None and int(entry) >= len(devices):
                return
            # This index is in CUDA's order. Looking it up in NVML could name someone else's GPU.
            yield str(int(entry))
        elif entry.startswith("MIG-") or (entry.startswith("GPU-") and devices is None):
            yield entry
        elif entry.startswith("GPU-"):
            found = [device.uuid for device in devices or () if device.uuid.startswith(entry)]
            if len(found) != 1:
                return
            yield found[0]
        else:
            return


def _devices() -> list[_Device] | None:
    """The devices that we may open, or None when NVML cannot tell."""
    if not (nvml := start_nvml()):
        return None
    devices = []
    for handle in _handles(nvml):
        with suppress(nvml.NVMLError):
            instances = _instances(nvml, handle)
            uuid, *parts = (
                os.fsdecode(nvml.nvmlDeviceGetUUID(each)) for each in (handle, *(instances or ()))
            )
            model = os.fsdecode(nvml.nvmlDeviceGetName(handle))
            devices.append(_Device(uuid, model, None if instances is None else tuple(parts)))
    with suppress(nvml.NVMLError):
        nvml.nvmlShutdown()
    return devices


def _handles(nvml: Any) -> list[object]:
    handles = []
    with suppress(nvml.NVMLError):
        for index in range(nvml.nvmlDeviceGetCount()):
            # NVML counts a device that a cgroup denies us, or that has failed. CUDA does not.
            with suppress(nvml.NVMLError):
                handles.append(nvml.nvmlDeviceGetHandleByIndex(index))
    return handles


def _instances(nvml: Any, handle: object) -> list[object] | None:
    try:
        if not nvml.nvmlDeviceGetMigMode(handle)[0]:
            return None
    except nvml.NVMLError:  # the device has no MIG
        return None
    instances = []
    for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with suppress(nvml.NVMLError):  # an empty place
            instances.append(nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index))
    return instances
