"""A regular package, or the top-level `tests` that torch-fidelity installs would hide this one."""
