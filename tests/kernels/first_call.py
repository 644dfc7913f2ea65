"""Times the compiling in a generator's first call, for a GPU that need not be here. Give it an empty cache:

TRITON_CACHE_DIR=$(mktemp -d) python -m tests.kernels.first_call RESOLUTION [--one-by-one]
"""

import json
import sys
import time

import torch
import triton

from stylegan_fast.models.config import paper_widths
from stylegan_fast.models.plan import HALF
from stylegan_kernels import use_backend
from stylegan_kernels.launching import rehearse
from tests.kernels.compile_triton import compile_instead_of_launching, generator


def call():
    generator(32, HALF, uint8=True, widths=paper_widths(int(sys.argv[1])))


if __name__ == "__main__":
    compile_instead_of_launching(90, report=False)
    started, missing = time.perf_counter(), []
    with torch.device("meta"), torch.no_grad(), use_backend("triton"):
        if "--one-by-one" not in sys.argv:
            rehearse(call)
        triton.knobs.runtime.jit_cache_hook = lambda **kernel: missing.append(kernel)
        call()
    print(json.dumps({"seconds": round(time.perf_counter() - started, 1), "compiled_one_by_one": len(missing)}))
