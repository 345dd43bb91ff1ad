import signal
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor

import pytest

from dehaze_sdk.cli.support import execute
from dehaze_sdk.signals import uninterrupted


@pytest.fixture
def set_handler():
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield signal.signal
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGHUP, 129)])
def test_a_command_tidies_up_though_the_signal_comes_twice(number, status, set_handler):
    set_handler(number, signal.SIG_DFL)
    done = []

    def command(_):
        try:
            signal.raise_signal(number)
            done.append("work")
        finally:
            signal.raise_signal(number)
            done.append("tidying")

    assert execute(ArgumentParser(), [], command) == status
    assert done == ["tidying"]
    assert signal.getsignal(number) == signal.SIG_DFL


def test_nohup_is_respected(set_handler):
    set_handler(signal.SIGHUP, signal.SIG_IGN)
    assert execute(ArgumentParser(), [], lambda _: signal.raise_signal(signal.SIGHUP)) == 0


def test_a_programs_own_handler_runs_after_the_block(set_handler):
    order = []
    set_handler(signal.SIGTERM, lambda *_: order.append("handler"))
    with uninterrupted():
        signal.raise_signal(signal.SIGTERM)
        order.append("block")
    assert order == ["block", "handler"]


def test_commands_run_on_any_thread():
    def command(_):
        with uninterrupted():
            return 7

    with ThreadPoolExecutor() as pool:
        assert pool.submit(execute, ArgumentParser(), [], command).result() == 7
