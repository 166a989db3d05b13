"""The header of a GGUF file on the disk, whose tensors may have any type that `gguf` knows."""

from pathlib import Path

from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType

from tunetab.formats import gguf_header

Header = gguf_header.Header[GGMLQuantizationType]
StoredTensor = gguf_header.StoredTensor[GGMLQuantizationType]


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        return gguf_header.parse_header(file, path=path, blocks=GGML_QUANT_SIZES)
