"""Fine-tune and run language models on WebGPU, from Pyodide or CPython."""
