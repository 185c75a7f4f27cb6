"""Holds what the recipes share: a stand-in for the real database, and the command line."""

import argparse
import time
from collections.abc import Callable, Mapping

import redis

PATIENCE_SECONDS = 60


class Database:
    """Counts its queries. The two hooks make it slow: after a row is read, and before one is changed."""

    def __init__(self, rows: Mapping[str, str]) -> None:
        self.rows = dict(rows)
        self.queries: list[str] = []
        self.during_query: Callable[[], object] = lambda: None
        self.during_update: Callable[[], object] = lambda: None

    def query(self, key: str) -> str | None:
        self.queries.append(key)
        row = self.rows.get(key)
        self.during_query()
        return row

    def update(self, key: str, row: str) -> None:
        self.during_update()
        self.rows[key] = row


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the example waited in vain")
        time.sleep(0.005)


def main(name: str, ways: Mapping[str, Callable[[redis.Redis], str]]) -> None:
    """Runs each way, or the chosen one. Each starts by deleting the keys under `recipe:NAME:`."""
    parser = argparse.ArgumentParser(description=f"This changes only the keys that match recipe:{name}:*.")
    parser.add_argument("url", help="a server to try it on, such as redis://127.0.0.1:7777")
    parser.add_argument("way", nargs="?", choices=list(ways), help="run only this way")
    given = parser.parse_args()
    with redis.Redis.from_url(given.url, decode_responses=True) as client:
        for way in [given.way] if given.way else ways:
            if old := list(client.scan_iter(f"recipe:{name}:*", count=1000)):
                client.delete(*old)
            print(f"{way}: {ways[way](client)}")
