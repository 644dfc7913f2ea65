import platform
import subprocess
import sys

import pytest
import torch

from stylegan_kernels.host_memory import reused_empty, spare_blocks


def test_a_block_is_reused_only_after_its_last_view_is_gone():
    spare_blocks.clear()
    first = reused_empty((8, 8), torch.float32).fill_(1)
    address, view = first.data_ptr(), first[2:].T
    del first
    second = reused_empty((8, 8), torch.float32).fill_(2)
    assert second.data_ptr() != address
    assert view.eq(1).all()
    del view
    assert reused_empty((3, 5), torch.float16).data_ptr() == address


def test_few_blocks_are_kept():
    spare_blocks.clear()
    assert len([reused_empty((size,), torch.uint8) for size in range(1, 20)]) == 19
    assert len(spare_blocks) == 4


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have other rules")
def test_the_memory_of_a_few_middling_maps_is_not_faulted_in_again():
    program = """if True:
        import resource, torch, stylegan_kernels.host_memory
        for _ in range(4):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            [bytearray(2**24) for _ in range(3)]
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 100  # of 12,288 pages
