"""Other projects' calling conventions.

`acceleration` runs their live PyTorch generators on our kernels. `legacy` and `tflib` stand in for NVIDIA's modules
of those names.
"""
