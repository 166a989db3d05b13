"""The tab's end of `host.run`: a pickled call comes in, and its value or exception goes back."""

import pickle
import traceback


async def run_pickled(device, payload):
    function, args, kwargs = pickle.loads(payload)
    try:
        return pickle.dumps((await function(device, *args, **kwargs), None))
    except Exception as error:
        if type(error).__module__.startswith("pyodide"):  # the other end could not unpickle it
            raise
        error.add_note(f"In the tab:\n{traceback.format_exc()}")
        try:
            return pickle.dumps((None, error))
        except (TypeError, AttributeError, pickle.PicklingError):
            raise error from None
