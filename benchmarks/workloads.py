"""Prints a seeded workload as RESP: workloads.py {small,mixed,big,aof} COUNT [SEED] | redis-cli --pipe

small  COUNT short string keys, every third with a TTL
mixed  COUNT keys: JSON strings, hashes, lists, sets, intsets, zsets, streams
big    one hash, list, set, zset and stream with COUNT elements each
aof    COUNT plain write commands (the output is itself a valid AOF)
"""

import random
import re
import sys

T0 = 4102444800000  # This is 2100-01-01 in ms. Absolute expiry times keep the output reproducible.
WORDS = re.findall(
    r"\w+",
    "alpha bravo charlie delta echo foxtrot golf hotel india juliet kilo lima mike november "
    "oscar papa quebec romeo sierra tango uniform victor whiskey xray yankee zulu",
)
FIELDS = re.findall(r"\w+", "name email age city plan created visits score locale status referrer team")


def small(n, r):
    bits = r.getrandbits
    for i in range(n):
        key = f"{('session', 'counter', 'token', 'flag')[i & 3]}:{i}"
        val = str(bits(20)) if i & 3 == 1 else f"{bits(64):016x}"
        yield ("SET", key, val, "PXAT", str(T0 + bits(30))) if i % 3 == 0 else ("SET", key, val)


def mixed(n, r):
    bits, rnd = r.getrandbits, r.random

    def between(a, b):
        return a + int(rnd() * (b - a + 1))

    def word():
        return WORDS[int(rnd() * len(WORDS))]

    for i in range(n):
        x = rnd()
        if x < 0.40:
            key = f"cache:{('page', 'api', 'product')[i % 3]}:{i}"
            size, val = between(100, 940), f'{{"id":{i},"items":['
            while len(val) < size:
                val += f'{{"sku":{bits(16)},"name":"{word()}","status":"active","qty":{bits(4)}}},'
            yield "SET", key, val[:-1] + "]}"
        elif x < 0.65:
            key, args = f"user:{i}:profile", []
            for j in range(between(3, 12)):
                args += FIELDS[j], str(bits(24)) if j % 3 == 2 else f"{word()}-{bits(16):x}"
            yield "HSET", key, *args
        elif x < 0.75:
            key = f"queue:jobs:{i}"
            yield "RPUSH", key, *[f"job-{word()}-{bits(24)}" for _ in range(between(2, 20))]
        elif x < 0.83:
            key = f"tags:post:{i}"
            yield "SADD", key, *[f"{word()}{bits(6)}" for _ in range(between(2, 16))]
        elif x < 0.90:
            key = f"followers:{i}"
            yield "SADD", key, *[str(bits(24)) for _ in range(between(2, 40))]
        elif x < 0.99:
            key, args = f"leaderboard:{i}", []
            for _ in range(between(2, 20)):
                args += str(bits(16) / 4), f"player:{bits(20)}"
            yield "ZADD", key, *args
        else:
            key = f"events:device:{i}"
            for j in range(between(2, 20)):
                yield "XADD", key, f"{1700000000000 + j * 1000}-0", "kind", word(), "value", str(bits(16))
        if rnd() < 0.2:
            yield "PEXPIREAT", key, str(T0 + bits(30))


def big(n, r):
    bits = r.getrandbits
    for lo in range(0, n, 500):
        span = range(lo, min(n, lo + 500))
        yield "HSET", "big:hash", *[s for i in span for s in (f"field:{i}", f"{bits(64):016x}")]
        yield "RPUSH", "big:list", *[f"item-{WORDS[i % 26]}-{bits(32)}" for i in span]
        yield "SADD", "big:set", *[f"member:{i}:{bits(24):x}" for i in span]
        yield "ZADD", "big:zset", *[s for i in span for s in (str(bits(24) / 4), f"player:{i}")]
        for i in span:
            yield (
                "XADD",
                "big:stream",
                f"{1700000000000 + i}-0",
                "kind",
                WORDS[i % 26],
                "value",
                str(bits(16)),
            )


def aof(n, r):
    bits, rnd = r.getrandbits, r.random
    yield "SELECT", "0"
    for _ in range(n):
        x, k = rnd(), bits(19)
        if x < 0.40:
            yield "SET", f"session:{k}", f"{bits(128):032x}"
        elif x < 0.50:
            yield "SET", f"token:{k}", f"{bits(64):016x}", "PXAT", str(T0 + bits(30))
        elif x < 0.65:
            yield "INCR", f"counter:{k >> 3}"
        elif x < 0.80:
            yield "HSET", f"user:{k >> 2}", FIELDS[k % 12], f"{WORDS[k % 26]}-{bits(16):x}"
        elif x < 0.87:
            yield "RPUSH", f"queue:{k >> 5}", f"job-{bits(24)}"
        elif x < 0.92:
            yield "SADD", f"tags:{k >> 5}", WORDS[k % 26]
        elif x < 0.97:
            yield "ZADD", f"board:{k >> 6}", str(bits(16)), f"player:{bits(20)}"
        else:
            yield "DEL", f"session:{k}"


def main():
    workload = {"small": small, "mixed": mixed, "big": big, "aof": aof}[sys.argv[1]]
    rng = random.Random(int(sys.argv[3]) if len(sys.argv) > 3 else 1)
    write, out = sys.stdout.buffer.write, []
    for cmd in workload(int(sys.argv[2]), rng):
        out.append(f"*{len(cmd)}\r\n")
        # The text is ASCII, so its length is its size in bytes.
        out += [f"${len(a)}\r\n{a}\r\n" for a in cmd]
        if len(out) > 20000:
            write("".join(out).encode())
            out.clear()
    write("".join(out).encode())


if __name__ == "__main__":
    main()
