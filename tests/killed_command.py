"""`killed_command.py MOMENT N ARGUMENTS` runs `tunetab ARGUMENTS` and kills it without warning.

call     at the Nth Python call after it first renames a file
write    with half of its Nth synced file on the disk
rename   just before it renames or removes its Nth file
gpu      not at all: its device is lost at the Nth read after it first renames a file
submit   the same within its Nth submission from then on, for which wgpu aborts the process
"""

import os
import signal
import sys

from tunetab_server.cli import main

moment, count, *arguments = sys.argv[1:]
left = int(count)


def count_down(before_dying=lambda: None):
    global left
    if (left := left - 1) == 0:
        before_dying()
        os.kill(os.getpid(), signal.SIGKILL)


def lose_the_device_soon():
    from wgpu.backends.wgpu_native._api import GPUQueue, libf

    from tunetab.gpu.native import NativeDevice

    owner, name = (NativeDevice, "read") if moment == "gpu" else (GPUQueue, "submit")
    real = getattr(owner, name)

    def losing(self, work):
        global left
        if (left := left - 1) == 0:
            # Below wgpu-py, which would otherwise know of it.
            libf.wgpuDeviceDestroy(self._device._internal)
        return real(self, work)

    if real.__name__ == name:
        setattr(owner, name, losing)


def on_audit(event, _):
    if event == "os.rename" and moment in ("gpu", "submit"):
        lose_the_device_soon()
    if event == "os.rename" and moment == "call":
        sys.setprofile(lambda _frame, kind, _value: kind == "call" and count_down())
    if event in ("os.rename", "os.remove") and moment == "rename":
        count_down()


sys.addaudithook(on_audit)
if moment == "write":
    os.fsync = lambda file: count_down(lambda: os.ftruncate(file, os.fstat(file).st_size // 2))
sys.exit(main(arguments))
