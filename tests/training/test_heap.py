import platform

import pytest

from support import python

STEPS = """
import resource, psutil
from dehaze_export.training import heap

def faults_in_a_step():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    [b"x" * (1 << 20) for _ in range(200)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

start = psutil.Process().memory_info().rss
with heap.reused():
    print(faults_in_a_step(), faults_in_a_step())
print((psutil.Process().memory_info().rss - start) >> 20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_steps_share_their_memory_and_return_it_at_the_end():
    first, second, megabytes_left = map(int, python("-c", STEPS).split())
    assert second < first / 20
    assert megabytes_left < 20
