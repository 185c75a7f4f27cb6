"""Tests the parity by itself: its size, and which damage it mends."""

import random

import pytest

from rdbkit.damage.parity.coding import parity_of
from rdbkit.damage.parity.layout import Layout, find_layout
from rdbkit.damage.parity.locating import check_values, damaged_cells
from rdbkit.damage.parity.mending import Mending
from rdbkit.io.random_access import RandomAccess
from tests.support.backups import holed


class InMemory(RandomAccess):
    def __init__(self, data, batch_bytes=0):
        self.data, self.size, self.batch_bytes = data, len(data), batch_bytes

    def read(self, start, end):
        return self.data[start:end]


def protected(data):
    return data + b"".join(parity_of(InMemory(data)))


def mended(file):
    """Returns None if the parity says that it cannot mend the file."""
    layout = find_layout(access := InMemory(file), follows_data=True)
    mending = Mending(layout, access, access, layout.data_bytes)
    return b"".join(mending.applied_to(access).whole()) if mending.is_complete else None


def test_parity_takes_two_percent_or_a_kilobyte_more():
    rng = random.Random(1)
    for size in (*range(1, 70_000, 97), *(int(2 ** rng.uniform(16, 41)) for _ in range(5000))):
        layout = Layout(size)
        assert layout.rows * layout.columns * layout.cell_bytes >= size
        assert layout.parity_bytes <= size * 0.02 + (size < 640 << 10) * 1024, size


@pytest.mark.parametrize(
    ("size", "holes", "rounds"),
    [(1, 1, 3), (700, 4, 60), (40_000, 4, 60), (700_001, 4, 25), (17_000_000, 7, 3)],
)
def test_one_percent_in_a_few_holes_is_mended(size, holes, rounds):
    rng = random.Random(size)
    file = protected(data := rng.randbytes(size))
    assert mended(file) == data
    for number in range(rounds):
        assert mended(holed(file, rng, holes - number % 3 * (holes > 3), cuts_end=number % 2)) == data


def test_the_worst_places_for_four_holes():
    """Each hole only just reaches into its first and its last cell."""
    file = bytearray(protected(data := random.Random(2).randbytes(2_000_000)))
    cell = Layout(len(data)).cell_bytes
    for first, cells in ((10, 3), (100, 3), (200, 2), (300, 2)):
        file[first * cell - 1 : (first + cells) * cell + 1] = bytes(cells * cell + 2)
    assert mended(bytes(file)) == data


def test_too_much_damage_is_never_mended_wrongly():
    rng = random.Random(3)
    file = protected(data := rng.randbytes(300_000))
    outcomes = {mended(holed(file, rng, rng.randrange(1, 30), rng.uniform(0.01, 0.018))) for _ in range(40)}
    assert outcomes == {data, None}


def test_a_cut_end_is_mended_from_parity_beside_the_file():
    data = random.Random(4).randbytes(5_000_000) + bytes(20_000)
    parity = InMemory(b"".join(parity_of(InMemory(data, batch_bytes=64 << 20))))
    assert data + parity.data == protected(data)
    for cut in (1, 20_000, 50_000):
        mending = Mending(find_layout(parity, follows_data=False), file := InMemory(data[:-cut]), parity, 0)
        assert not mending.is_data_sound
        assert b"".join(mending.applied_to(file).whole()) == data


def test_parity_inside_the_data_or_before_other_data_is_not_the_files_own():
    inner = protected(bytes(1000))
    for file in (b"x" * 5000 + inner, inner + b"more"):
        assert find_layout(InMemory(file), follows_data=True) is None


def test_each_row_of_checks_locates_one_cell():
    rng = random.Random(5)
    for _ in range(60):
        hashes = [rng.randrange(1 << 31) for _ in range(rng.randrange(20, 200))]
        stored = {row: check_values(hashes, row) for row in rng.sample(range(19), rng.randrange(1, 20))}
        cells = sorted(rng.sample(range(len(hashes)), rng.randrange(len(stored) + 2)))
        for cell in cells:
            hashes[cell] = rng.randrange(1 << 31)
        assert damaged_cells(hashes, stored) == (cells if len(cells) <= len(stored) else None)
