"""The Export view in a real browser."""

import hashlib
import zipfile

import gguf
from playwright.sync_api import expect

SCRATCH_FILES = """async () => {
  const root = await navigator.storage.getDirectory();
  const folder = await root.getDirectoryHandle("tunetab-downloads");
  return Array.fromAsync(folder.values(), async (entry) => (await entry.getFile()).size);
}"""


def downloaded(user, button, folder):
    download = user.download_from(user.button(button))
    path = folder / download.suggested_filename
    download.save_as(path)
    return path


def choose_file(user, button, path):
    user.file_dialog(user.button(button)).set_files(path)


def test_a_model_is_streamed_to_disk_checked_and_saved(user, trained, tmp_path):
    view = user.go("export", run=trained, step=24)
    view.get_by_role("radio", name="Model for Ollama").check()
    expect(view.get_by_label("System prompt")).to_have_value("yes")
    view.get_by_label("Precision").select_option("f32")
    saved = downloaded(user, "Download model", tmp_path)
    assert saved.stat().st_size in user.page.evaluate(SCRATCH_FILES)
    expect(view.locator("#export-verdict")).to_have_text("Matches")
    expect(view.locator("#export-summary")).to_contain_text("Read back and run")
    expect(view.locator("#export-usage")).to_contain_text("ollama create b-rows")
    user.check_view()
    assert downloaded(user, "Save again", tmp_path / "again").read_bytes() == saved.read_bytes()

    with zipfile.ZipFile(saved) as archive:
        archive.extractall(tmp_path)
    folder = saved.with_suffix("")
    for digest, name in map(str.split, (folder / "SHA256SUMS").read_text().splitlines()):
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == digest
    assert 'SYSTEM """yes"""' in (folder / "Modelfile").read_text()
    assert "| Step | 24 of 25 |" in (folder / "README.md").read_text()
    (model,) = folder.glob("*.gguf")
    assert {tensor.tensor_type.name for tensor in gguf.GGUFReader(model).tensors} == {"F32"}


def test_an_adapter_and_a_backup_come_back_in(user, trained, tmp_path):
    view = user.go("export", run=trained)
    view.get_by_role("radio", name="Adapter PEFT").check()
    adapter = downloaded(user, "Download adapter", tmp_path)
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(2_300_000_000)  # sparse, and more than Chromium reads at once
    choose_file(user, "Restore", tmp_path / "huge")
    expect(view.locator("#backup-notice")).to_contain_text("2.3 GB, and a tab reads up to 2.0 GB")
    choose_file(user, "Restore", downloaded(user, "Back up this run", tmp_path))
    expect(view.locator("#backup-notice")).to_contain_text("at step 25")

    view.get_by_label("Its base model").select_option(label="tiny")
    choose_file(user, "Choose its files", adapter.rename(tmp_path / "<i>theirs.zip"))
    view.get_by_role("link", name="Chat with it").click()
    expect(user.page.locator("#chat-checkpoint option:checked").first).to_have_text("<i>theirs")
    user.ask("cat")
    expect(user.answers.last).to_contain_text("the door")
