"""WebGPU devices for both hosts, and the loading of WGSL kernels."""
