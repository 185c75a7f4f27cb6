"""Checks the checksum that is used before anycrc has been imported."""

import random

import pytest

from rdbkit.kernels import crc64 as module


@pytest.mark.parametrize("budget", [0, 5, 100, 1 << 20])
def test_the_result_does_not_depend_on_who_computes_it(budget, monkeypatch):
    monkeypatch.setattr(module, "_bytes_left_for_python", budget)
    assert module.crc64(memoryview(b"56789"), module.crc64(b"1234", 0)) == 0xE9C6D914C4B8D9CA
    data = random.Random(1).randbytes(2000)
    assert module.crc64(data, 2**64 - 1) == module._compiled()(data, 2**64 - 1)
