"""Exports as the page makes them: into a zip, which is then read back."""

import io
import zipfile
from contextlib import asynccontextmanager
from functools import partial

from tunetab.export.check import check_export
from tunetab.export.comparison import Live
from tunetab.export.contents import plan_export
from tunetab.export.output import ZipOutput, write_files
from tunetab.models.model import load_model


@asynccontextmanager
async def loaded(device, source):
    model = await load_model(device, source)
    try:
        yield Live(model, model.dispose)
    finally:
        model.dispose()


async def export_and_check(device, exports):
    checks = []
    for export in exports:
        contents = await plan_export(export)
        with zipfile.ZipFile(io.BytesIO(), "w") as archive:
            output = ZipOutput(archive, "model")
            await write_files(contents.files, output)
            live = partial(loaded, device, export.base)
            checks.append(await check_export(export, contents, output, live))
    return checks
