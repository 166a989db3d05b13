"""Errors whose message is written for the user."""


class TunetabError(Exception):
    """A refusal. Hosts show the message as it is, with no traceback."""


class DeviceError(TunetabError):
    """The GPU is missing, was lost, or rejected work."""


class OutOfMemoryError(DeviceError):
    """The work does not fit the GPU's memory or limits."""


class DisposedError(TunetabError):
    """A model, adapter, trainer or context was used after its GPU memory was freed."""
