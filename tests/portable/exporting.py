"""Exports as the page makes them: into a zip, which is then read back."""

import io
import zipfile

from tunetab.export.check import check_export
from tunetab.export.contents import plan_export
from tunetab.export.output import ZipOutput, write_files
from tunetab.models.model import load_model


async def export_and_check(device, exports):
    checks = []
    for export in exports:
        live, contents = await load_model(device, export.base), await plan_export(export)
        try:
            with zipfile.ZipFile(io.BytesIO(), "w") as archive:
                output = ZipOutput(archive, "model")
                await write_files(contents.files, output)
                checks.append(
                    await check_export(export, contents, output, live, unload_live=live.dispose)
                )
        finally:
            live.dispose()
    return checks
