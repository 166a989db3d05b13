import pytest

from tunetab.gpu import shaders

MAIN = """\
enable f16;
#include "{PART}.wgsl" as table
struct Args { rows: u32, scale: f32 }
const HALF = COUNT / 2u;
#if WIDE
var<storage, read_write> wide: array<f32>;
#endif
#if !WIDE
var<storage, read_write> narrow: array<f32>; // var<storage, read> commented: f32
#endif
fn main() {
    @unroll for (var i = 0u; i < HALF; i++) {
        @unroll for (var j = 0u; j < 1; j++) {
            use(i, j);
        }
    }
}
"""


def test_a_kernel_is_assembled_from_its_constants(tmp_path, monkeypatch):
    (tmp_path / "probe.wgsl").write_text(MAIN)
    (tmp_path / "part.wgsl").write_text("var<storage, read> $: array<u32>;\n")
    monkeypatch.setattr(shaders, "WGSL_ROOT", tmp_path)

    kernel = shaders.load_kernel("probe", PART="part", COUNT=5, WIDE=False)

    assert kernel.buffers == {"table": False, "narrow": True}
    assert kernel.args == {"rows": "u32", "scale": "f32"}
    assert kernel.source.startswith("enable f16;\nconst COUNT = 5u;\nconst WIDE = false;\n")
    assert "@group(0) @binding(2) var<storage, read_write> narrow" in kernel.source
    assert kernel.source.count("use(i, j)") == 2
    assert "const i = 1u;" in kernel.source
    assert shaders.load_kernel("probe", PART="part", COUNT=5, WIDE=False) is kernel
    with pytest.raises(KeyError, match="WIDE"):
        shaders.load_kernel("probe", PART="part", COUNT=5)
