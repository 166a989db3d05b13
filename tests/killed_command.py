"""`killed_command.py MOMENT N ARGUMENTS` runs `tunetab ARGUMENTS` and kills it without warning.

call     at the Nth Python call after it first renames a file
write    with half of its Nth synced file on the disk
rename   just before it renames or removes its Nth file
gpu      not at all: its device is lost at the Nth read after it first renames a file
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
    from wgpu.backends.wgpu_native._api import libf

    from tunetab.gpu import native

    def read(device, source):
        global left
        if (left := left - 1) == 0:
            # Below wgpu-py, which would otherwise know of it.
            libf.wgpuDeviceDestroy(device._device._internal)
        return native.Device.read(device, source)

    native.NativeDevice.read = read


def on_audit(event, _):
    if event == "os.rename" and moment == "gpu":
        lose_the_device_soon()
    if event == "os.rename" and moment == "call":
        sys.setprofile(lambda _frame, kind, _value: kind == "call" and count_down())
    if event in ("os.rename", "os.remove") and moment == "rename":
        count_down()


sys.addaudithook(on_audit)
if moment == "write":
    os.fsync = lambda file: count_down(lambda: os.ftruncate(file, os.fstat(file).st_size // 2))
sys.exit(main(arguments))
