import functools
import signal

import pytest
from hypothesis import settings

from dehaze_sdk import DehazeEngine
from dehaze_sdk.backends import cuda
from dehaze_sdk.jit import target
from dehaze_sdk.jit.fields import Unsupported

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not cuda.gpu_count():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEHAZE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def engines():
    """Open CPU engines, shared by all tests: `engines("rranet", precision="fp32")`."""
    return functools.cache(functools.partial(DehazeEngine, device="cpu"))


@pytest.fixture
def lite(engines):
    return engines("rranet-lite")


@pytest.fixture(scope="session")
def cpu():
    """What our kernels are compiled for. Tests that ask for it skip where they cannot run."""
    try:
        return target.host()
    except Unsupported as error:
        pytest.skip(error.args[0])


@pytest.fixture
def ctrl_c():
    """Call it to press Ctrl-C, which a test run in the background would otherwise ignore."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, before)
