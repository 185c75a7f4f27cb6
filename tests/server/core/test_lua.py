"""Compares scripts and functions with Redis 7.4, and tests the limits of the sandbox."""

import random
import re
import signal

import msgpack
import pytest

from tests.support.forking import freeze
from tests.support.logs import commands, logging_server, values_in
from tests.support.programs import aoftool
from tests.support.rdbserver import our_process, our_thread, wait_for
from tests.support.servers import REDIS_6_2, REDIS_7_4, running
from tests.support.wire import OK, Wire, is_error, request

SAME = r"""
return {1, 2.9, -2.9, 'a', true, false, 3, nil, 4}
return {ok = 'fine'}
return {{err = 'MY problem'}, redis.status_reply('S'), redis.error_reply('NO no'), redis.error_reply('bare')}
return {KEYS[1], ARGV[1], #KEYS, #ARGV, type(KEYS[1])}
return {{double = 1.5}, {big_number = '123'}, {map = {a = 1}}, {set = {x = true}}, function() end, 7}
return {verbatim_string = {format = 'txt', string = 'hi'}}
return {{1, 2, other = 3}, {5, ok = 1, err = {}}, {verbatim_string = {}, map = {k = {map = {}}}}, {set = {}}, {[true] = 1}}
local t = {} for n = 1, 150 do t = {n, t} end return t
return {redis.call('echo', -0), redis.call('echo', -2^53), redis.call('Echo', 0.1), redis.pcall('echo', true)}
redis.call('rpush', 'huge', 2^62, 2^62 + 2^20, -2^62, -2^62 - 2^20, -2^63) return redis.call('lrange', 'huge', 0, -1)
redis.setresp(3) return {true, false}
redis.call('set', 'k', 1.5) redis.call('rpush', 'l', 10, 2^53, 1e100, -0.25) return redis.call('lrange', 'l', 0, -1)
return {redis.call('get', 'no') == false, redis.call('set', 'k', 'v').ok, redis.call('incr', 'n') + 1}
redis.call('hset', 'h', 'a', 1) redis.call('zadd', 'z', 1.5, 'm') return {redis.call('hgetall', 'h'), redis.call('zscore', 'z', 'm'), redis.call('zrange', 'z', 0, -1, 'withscores')}
redis.setresp(3) redis.call('sadd', 's', 'x') return {redis.call('hgetall', 'h'), redis.call('zscore', 'z', 'm'), redis.call('smembers', 's'), redis.call('get', 'no') == nil}
return {redis.pcall('lpush', 'k', 1), redis.pcall('nothing'), redis.pcall('get'), redis.pcall('multi'), redis.pcall('get', {}), redis.pcall()}
local ok, problem = pcall(redis.call, 'lpush', 'k', 1) return {ok, problem}
redis.call('select', 3) redis.call('set', 'elsewhere', 1) return redis.call('dbsize')
return {redis.call('blpop', 'none', 0), redis.call('exists', 'elsewhere'), redis.call('publish', 'c', 'm')}
return redis.call('lpush', 'k', 1)
local reply = redis.call('nothing')
error('plain')
error({err = 'CODE with text'})
local a = nil return a.b
return missing
fresh = 1
redis.call = nil
string.rep = nil
return (
return {redis.sha1hex(''), redis.sha1hex(12), redis.replicate_commands(), redis.LOG_WARNING, redis.REPL_ALL, _VERSION}
math.randomseed(42) return {math.random(1000), math.random(5, 9), tostring(math.random())}
return {loadstring('return 1 + 1')(), unpack({1, 2, 3}, 2)}
return {string.format('%5.2f|%q', 1/3, 'a"'), ('a,b'):gsub(',', ';'), table.concat({1, 2}, '-'), ('x'):rep(3):find('x', 2, true)}
local total = 0 for n in coroutine.wrap(function() for n = 1, 3 do coroutine.yield(n) end end) do total = total + n end return total
return {xpcall(function() error('x', 0) end, function(e) return e .. '!' end)}
return {cjson.encode({1, 'a/\n\127\255é', true, cjson.null, 0.1, 1e15, 2^53}), cjson.encode({}), cjson.encode({[1] = 1, [4] = 2}), cjson.encode({[1.5] = {a = {}}})}
local t = cjson.decode('{"a":[1,2.5,null,"\\u00e9\\ud83d\\ude00",{}],"b":false,"c":12345678901234567890}') return {t.a[1], tostring(t.a[2]), t.a[3] == cjson.null, t.a[4], #t.a, t.b, tostring(t.c)}
return {(pcall(cjson.decode, '{"a":')), (pcall(cjson.encode, {[100] = 1})), (pcall(cjson.encode, 0/0)), (pcall(cjson.encode, type))}
return cmsgpack.pack(1, -1, 200, -200, 70000, 2^40, 1.5, 0.1, true, nil, 'a', ('b'):rep(40), ('c'):rep(300), '\255', {}, {1, {2}}, {a = 1}, {[2] = 1})
local t = {} t[1] = t return cmsgpack.pack(t)
local a, b, c = cmsgpack.unpack(cmsgpack.pack({x = {1, 'two'}}, -5, 'end')) return {a.x, b, c}
local data = cmsgpack.pack(1, 2, 3) return {{cmsgpack.unpack_one(data)}, {cmsgpack.unpack_one(data, 2)}, {cmsgpack.unpack_limit(data, 2)}}
return {tostring(cmsgpack.unpack('\207' .. ('\255'):rep(8))), {cmsgpack.unpack_limit('\1\2', 0)}, {cmsgpack.unpack_limit('\1\2', 0, 1)}}
return {(pcall(cmsgpack.unpack, '\146\1')), (pcall(cmsgpack.unpack, '\193'))}
return {bit.tobit(2^32 + 5), bit.bnot(0), bit.band(255, -2, 77), bit.bor(1, 6), bit.bxor(5, 3), bit.lshift(1, 31), bit.rshift(-1, 28), bit.arshift(-256, 4), bit.rol(2^31 + 1, 1), bit.ror(3, 33), bit.bswap(0x12345678), bit.tohex(255), bit.tohex(-1, -4), bit.band('12', 10)}
local t = {} for n = 1, 7999 do t[n] = n end return {redis.call('rpush', 'many', unpack(t)), select('#', unpack(t, 1, 7997))}
local t = {} for n = 1, 8000 do t[n] = n end local first = unpack(t)
local first = unpack({}, 1, 7998)
local names = {} for name in pairs(os) do names[#names + 1] = name end return {names, os.clock() <= os.clock(), type(os.clock())}
local names = {} for name in pairs(cjson) do names[#names + 1] = name end table.sort(names) return names
for name in pairs(7) do end
redis.call('sadd', 'unsorted', 'b', 'c', 'aa', 'a') return redis.call('sort', 'unsorted', 'by', 'nosort')
return {{cjson.encode_sparse_array()}, cjson.encode_max_depth(), cjson.decode_max_depth(), cjson.encode_number_precision(), cjson.encode_keep_buffer(), cjson.encode_invalid_numbers(), cjson.decode_invalid_numbers(), cjson._NAME, cjson._VERSION}
return {cjson.encode_keep_buffer(false), cjson.encode_keep_buffer(), cjson.encode_keep_buffer('on'), cjson.encode_number_precision(3.9)}
return {cjson.encode({1/3, {[1234.5] = 1}}), cjson.new().encode(1/3), cjson.encode_number_precision('14')}
local own, all = cjson.new(), {} for _, way in ipairs({'null', 'on'}) do all[#all + 1] = {own.encode_invalid_numbers(way), own.encode({1/0, -1/0, 0/0})} end return all
local own = cjson.new() return {{own.encode_sparse_array(true, nil, 3)}, own.encode({[5] = 1}), own.encode({[3] = 1}), {own.encode_sparse_array(false, 0)}, own.encode({[30] = 1})}
local t = {} for n = 1, 999 do t = {t} end return {#cjson.encode(cjson.decode(cjson.encode(t))), pcall(cjson.encode, {t})}
local own = cjson.new() own.encode_max_depth(2) return {own.encode({{1}}), pcall(own.encode, {a = {{}}})}
return {pcall(cjson.decode, ('['):rep(1001))}
cjson.encode_max_depth(0)
cjson.decode_max_depth(1, 2)
cjson.encode_sparse_array(true, 'x')
cjson.encode_keep_buffer('maybe')
cjson.encode_invalid_numbers({})
cjson.encode(1, 2)
cjson.decode()
return {struct.pack('>I2 i4 b B', 258, -2, -1, 255), struct.pack('<hlfd', 1, -2, 1.5, 0.1), struct.pack('sc3c0x', 'a', 'bcde', 'fg'), struct.pack('!4bi', 1, 2), struct.size('!8bd'), struct.size('i3c5')}
return {{struct.unpack('>I2i4', '\1\2\255\255\255\254')}, {struct.unpack('Bc0s', '\2abcd\0')}, {struct.unpack('<h', 'xx\1\0', 3)}, (pcall(struct.unpack, 'i', 'x'))}
""".strip().splitlines()  # noqa: E501

LIBRARY = """#!lua name=lib
local calls = 0
redis.register_function('count' .. 'ing', function(k, a) calls = calls + 1 return {calls, k, a} end)
redis.register_function{function_name = 'peek', flags = {'no-writes'}, description = 'd',
    callback = function(keys) return redis.pcall('set', keys[1], 1) end}
redis.register_function('fails', function() local x = redis.call('incr', 'text') end)"""


@pytest.fixture
def ours():
    with our_thread() as server, Wire(server.socket) as client:
        client.server = server
        yield client


@pytest.mark.parametrize("protocol", [2, 3])
def test_scripts_and_functions_answer_as_in_redis(ours, protocol):
    calls = [("EVAL", script, 1, "key", "argument") for script in SAME]
    calls += [("EVAL", "return 1", count) for count in (-1, 1, "x")] + [("EVALSHA", "f" * 40, 0)]
    calls += [("SCRIPT", "LOAD", "return 7"), ("EVALSHA_RO", "59B6AB2FBE0EE4B25733DE0F62E6CDA4899EF8E9", 0)]
    calls += [("EVAL_RO", script, 0) for script in ("local x = redis.call('del', 'k')", "#!lua\nreturn 1")]
    for first_line in ("#!lua flags=no-writes", "#!lua flags=x", "#!js", "#!lua a=b"):
        calls.append(("EVAL", f"{first_line}\nreturn redis.pcall('del', 'k')", 0))
    calls += [("SET", "text", "x"), ("FUNCTION", "LOAD", LIBRARY), ("FCALL", "counting", 1, "k", "a")]
    calls += [("FCALL", "COUNTING", 0), ("FCALL_RO", "counting", 0), ("FCALL_RO", "peek", 1, "k")]
    calls += [("FCALL", "fails", 0), ("FCALL", "none", 0), ("FCALL", "peek", "x"), ("DEBUG", "DIGEST")]
    with running(REDIS_7_4) as server, Wire(server.socket) as real:
        for client in (ours, real):
            client("HELLO", protocol)
        differing = {call: (a, b) for call in calls if (a := ours(*call)) != (b := real(*call))}
    assert not differing


TOP_LEVELS = """
local floor = math.floor
local ping = redis.call('ping')
local kind = type(1)
redis.call = 1
redis.register_function('f')
redis.register_function('f', 1, 2)
redis.register_function({}, {})
redis.register_function('f', 'g')
redis.register_function('a b', function() end)
redis.register_function{function_name = {}}
redis.register_function{callback = 1}
redis.register_function{description = {}}
redis.register_function{flags = 1}
redis.register_function{other = 1}
redis.register_function{callback = function() end}
redis.register_function{function_name = 'f'}
redis.register_function{function_name = 'f', callback = function() end, flags = {'odd'}}
redis.register_function{FUNCTION_NAME = 7, callback = function() return redis.LOG_NOTICE end}
redis.register_function(7, function() return {math.floor(1.5), type(redis.register_function)} end)
""".strip().splitlines()


def test_a_library_loads_only_if_it_would_in_redis(ours):
    with running(REDIS_7_4) as server, Wire(server.socket) as real:
        for body in TOP_LEVELS:
            for call in (("FUNCTION", "LOAD", "REPLACE", f"#!lua name=l\n{body}"), ("FCALL", 7, 0)):
                assert ours(*call) == real(*call), body


def test_a_stored_library_may_use_more_at_its_top_level(saved):
    source = "#!lua name=l\nlocal n = math.floor(7.5) redis.register_function('f', function() return n end)"
    log = saved(request("FUNCTION", "LOAD", source), "appendonly.aof")
    with our_process(dir=log.parent, appendonly="yes") as server:
        assert (server("FCALL", "f", 0), server("DEBUG", "RELOAD"), server("FCALL", "f", 0)) == (7, b"OK", 7)


def random_pattern(chance):
    items = [
        "a",
        "b",
        ".",
        "%a",
        "%d",
        "%S",
        "%p",
        "%z",
        "%%",
        "%.",
        "[ab]",
        "[^a]",
        "[a-c%d]",
        "[]a]",
        "[a-]",
    ]
    others = ["(", ")", "()", "^", "$", "%1", "%2", "%b()", "%baa", "%f[%w]", "%f[^a]", "[", "%", "%b(", "%f"]
    pieces = (
        chance.choice(items) + chance.choice(["", "", *"*+-?"])
        if chance.random() < 0.75
        else chance.choice(others)
        for _ in range(chance.randrange(5))
    )
    return "".join(f"({each})" if chance.random() < 0.2 else each for each in pieces)


def test_our_string_and_table_functions_answer_as_in_redis(ours):
    script = """
    local text, pattern, replacement, n = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
    local function list() local all = {} for c in text:gmatch('.') do all[#all + 1] = c end return all end
    local results = {}
    for _, try in ipairs({
        function() return text:find(pattern, n) end,
        function() return text:find(pattern, n, true) end,
        function() return text:match(pattern, n) end,
        function() return text:gsub(pattern, replacement) end,
        function() return text:gsub(pattern, {a = 'T', b = false, [2] = 7}, n) end,
        function() return text:gsub(pattern, function(...) return select('#', ...) .. (...) end) end,
        function() local all = {} for a, b in text:gmatch(pattern) do all[#all + 1] = a .. tostring(b) end
            return unpack(all) end,
        function() return text:rep(n) end,
        function() return table.concat(list(), replacement, n) end,
        function() local t = list() table.insert(t, math.abs(n) + 1, 'new') return unpack(t, 1, 14) end,
        function() local t = list() return table.remove(t, n), table.remove(t), table.concat(t) end,
        function() local t = list() table.sort(t, n > 0 and function(a, b) return a > b end or nil)
            return table.concat(t) end,
    }) do
        local outcome = (function(...) return {n = select('#', ...), ...} end)(pcall(try))
        for at = 1, outcome.n do results[#results + 1] = tostring(outcome[at]) end
    end
    return results"""
    chance = random.Random(1)
    with running(REDIS_7_4) as server, Wire(server.socket) as real:
        for _ in range(3000):
            text = "".join(chance.choices("aaabbc1 .()%\0", k=chance.randrange(12)))
            replacement = chance.choice(["", "x", "%0%0", "<%1>", "%2", "%%", "%"])
            call = ("EVAL", script, 0, text, random_pattern(chance), replacement, chance.randint(-4, 6))
            assert ours(*call) == real(*call), call[3:]


def random_document(chance, depth=0):
    count = chance.choice([0, 1, 3, 17]) if depth < 2 else 0
    return chance.choice(
        [
            lambda: chance.choice([None, True, False, 1.5, 0.1, -1e300]),
            lambda: chance.getrandbits(chance.randint(1, 63)) * chance.choice([1, -1]),
            lambda: "x" * chance.choice([0, 31, 32, 255, 256, 70_000]),
            lambda: [random_document(chance, depth + 1) for _ in range(count)],
            lambda: {f"k{number}": random_document(chance, depth + 1) for number in range(count)},
        ]
    )()


def test_messagepack_is_unpacked_as_in_redis(ours):
    script = """
    local function shown(value)
        if type(value) == 'string' then return redis.sha1hex(value) end
        if type(value) ~= 'table' then return type(value) == 'number' and ('%.17g'):format(value) or tostring(value) end
        local parts = {}
        for key, item in pairs(value) do parts[#parts + 1] = key .. '=' .. shown(item) end
        table.sort(parts)
        return '{' .. table.concat(parts, ',') .. '}'
    end
    return {shown({pcall(cmsgpack.unpack, ARGV[1])}), shown({pcall(cmsgpack.unpack_limit, ARGV[1], 2)})}"""  # noqa: E501
    chance = random.Random(2)
    with running(REDIS_7_4) as server, Wire(server.socket) as real:
        for _ in range(300):
            data = b"".join(msgpack.packb(random_document(chance)) for _ in range(3))
            call = ("EVAL", script, 0, data[: chance.choice([len(data), chance.randint(1, len(data))])])
            assert ours(*call) == real(*call)
    assert b"Bad data" in ours("EVAL", "return cmsgpack.unpack(('\\145'):rep(100000))", 0).value


def test_json_is_decoded_or_refused_as_in_redis(ours):
    script = """
    local own = cjson.new()
    own.decode_invalid_numbers(ARGV[2]) own.decode_max_depth(ARGV[3]) own.encode_invalid_numbers(true)
    local function shown(value)
        if type(value) ~= 'table' then return own.encode(value) end
        local parts = {}
        for key, item in pairs(value) do parts[#parts + 1] = key .. '=' .. shown(item) end
        table.sort(parts)
        return '{' .. table.concat(parts, ',') .. '}'
    end
    return shown({pcall(own.decode, ARGV[1])})"""
    words = r"""[ ] { } , : " "a" "k": true nul null 1 -01 +2 01 1. .5 -.5e3 1e 1e999 0x1F 0x -0X.8p1 - inf
        -Infinity NaN nan(1) \n \x \u00e9 \ud83d \uDE00 \u0000 \u12 é"""
    pieces = [*words.split(), " ", "\0", "\n"]
    chance = random.Random(3)
    with running(REDIS_7_4) as server, Wire(server.socket) as real:
        for _ in range(3000):
            frame = chance.choice(["{}", "[{}]", '"{}"', '{{"a": [[1], {}], "b": {{}}}}'])
            text = frame.format("".join(chance.choices(pieces, k=chance.randint(0, 3))))
            call = ("EVAL", script, 0, text, chance.choice(["on", "off"]), chance.choice([2, 3, 9]))
            assert ours(*call) == real(*call), call[3:]


def test_a_reply_that_holds_itself_ends_in_an_error_as_in_redis(ours):
    def innermost(client):
        client.send("EVAL", "local t = {} t[1] = {t} return t", 0)
        return next(line for line in client.file if line != b"*1\r\n"), client("PING")

    with running(REDIS_7_4) as server, Wire(server.socket) as real:
        assert innermost(ours) == innermost(real)


def test_a_script_is_logged_as_one_transaction_of_its_effects(ours):
    ours(
        "EVAL",
        "redis.call('sadd', 's', 1) redis.call('select', 2) redis.call('setex', 'k', 9, 1) error('late')",
        0,
    )
    ours("EVAL", "return redis.call('get', 'k')", 0)
    (effects,) = ours.server.effects
    assert [(db, argv[0], len(argv)) for db, argv in effects] == [(0, b"sadd", 3), (2, b"SET", 5)]
    assert ours("DBSIZE") == ours("SCARD", "s") == 1


@pytest.mark.parametrize(
    "name",
    [
        "python",
        "io",
        "os.execute",
        "os.getenv",
        "debug",
        "package",
        "require",
        "module",
        "dofile",
        "loadfile",
        "load",
        "getfenv",
        "setfenv",
        "newproxy",
        "print",
        "string.dump",
    ],
)
def test_nothing_outside_has_a_name(ours, name):
    reply = ours("EVAL", f"return type({name})", 0)
    assert reply == b"nil" or b"nonexistent global" in reply.value


def test_no_python_object_is_within_reach_and_nothing_shared_can_be_changed(ours):
    walk = """
    local kinds = {}
    local function note(...) for at = 1, select('#', ...) do
        local value = select(at, ...)
        if type(value) == 'userdata' and value ~= cjson.null then kinds[#kinds + 1] = tostring(value) end
    end end
    local thread = coroutine.create(note)
    for library, names in pairs(cjson.decode(ARGV[1])) do for _, name in ipairs(names) do
        local member = _G[library][name]
        note(member, getmetatable(member), getmetatable(_G[library]))
        for _, odd in ipairs({{}, {{}}, {type}, {0/0, 1/0}, {'x', cjson.null, 1e300}, {thread}}) do
            note(pcall(member, unpack(odd)))
            xpcall(function() note(member(unpack(odd))) end, note)
        end
    end end
    return kinds"""
    names = """{"redis": ["call", "pcall", "sha1hex", "log", "error_reply", "setresp", "register_function"],
        "cjson": ["encode", "decode"], "cmsgpack": ["pack", "unpack", "unpack_one"], "math": ["random"],
        "struct": ["pack", "unpack", "size"], "bit": ["band", "tohex", "rol"]}"""
    assert ours("EVAL", walk, 0, names) == []
    for change in (
        "rawset(_G, 'x', 1)",
        "setmetatable(redis, {})",
        "getmetatable('').__index = {}",
        "loadstring('x = 1')()",
    ):
        assert is_error(ours("EVAL", change, 0)), change
    assert b"bytecode" in ours("EVAL", b"\x1bLuaQ", 0).value
    assert ours("EVAL", "return {select(2, loadstring('\\27LuaQ'))}", 0) == [b"bytecode cannot be loaded"]


@pytest.mark.parametrize(
    "script",
    [
        "local s = 'x' while true do s = s .. s end",
        "local t = {} while true do t[#t + 1] = {} end",
        "local t = {} while true do t[#t + 1] = redis.call('get', 'big') .. #t end",
        "local t = {} for n = 1, 60 do t = {t, t} end return t",
        "local t = {} for n = 1, 60 do t = {t, t} end return cjson.encode(t)",
        "local t = {} t[1], t[2] = t, t return t",
        "local function f() return 1 + f() end return f()",
        "return unpack({}, 0, 2^31 - 1)",
        "return ('a'):rep(300000):find(('a?'):rep(300000))",
        "return cjson.decode(('['):rep(100000))",
    ],
)
def test_a_greedy_script_is_an_error_and_the_next_one_runs(ours, script):
    ours("CONFIG", "SET", "lua-memory-limit", "4mb")
    ours("SET", "big", "x" * 100_000)
    assert is_error(ours("EVAL", script, 0))
    assert ours("EVAL", "return #('x'):rep(1000000)", 0) == 1_000_000


ENDLESS = [
    "while true do end",
    "while true do pcall(function() while true do redis.call('ping') end end) end",
    "xpcall(function() while true do end end, function() while true do end end)",
    "local function f() while true do xpcall(f, f) end end f()",
    "local t = {} for i = 1, 24 do t = {t, t} end while true do pcall(cjson.encode, t) end",
    "while true do pcall(coroutine.wrap(function() while true do end end)) end",
    "return ('a'):rep(200):find(('a*'):rep(30) .. 'b')",
    "return ('a'):rep(200):match(('.-'):rep(30) .. 'b')",
    "return ('a'):rep(200):gsub(('a?'):rep(200) .. ('a'):rep(200) .. 'b', '')",
    "for _ in ('a'):rep(200):gmatch(('(a*)'):rep(30) .. 'b') do end",
    "while true do pcall(string.find, ('('):rep(5e6), '%b()') end",
    "return coroutine.wrap(function() return ('a'):rep(2e7):find(('a'):rep(1e7) .. 'b', 1, true) end)()",
    "local t = {} while true do table.insert(t, -2^31 + 1, 1) end",
    "local t, s = {}, ('a'):rep(2e7) for i = 1, 1e6 do t[i] = s end table.sort(t)",
]


@pytest.mark.parametrize("script", ENDLESS)
def test_an_endless_script_gives_busy_and_can_be_killed(script):
    with (
        our_process(busy_reply_threshold=20, requirepass="p") as server,
        Wire(server.socket) as runner,
        Wire(server.socket) as old,
    ):
        assert runner("AUTH", "p") == old("AUTH", "p") == OK
        runner.send("EVAL", script, 0)
        wait_for(lambda: is_error(old("PING")))
        assert old("GET", "k").value.startswith(b"BUSY ")
        with Wire(server.socket) as new:
            assert new("SCRIPT", "KILL").value.startswith(b"NOAUTH")
            assert new("AUTH", "p") == new("SCRIPT", "KILL") == OK
            assert b"Script killed" in runner.receive().value
            assert [each("EVAL", "return 1", 0) for each in (new, old, runner)] == [1, 1, 1]


def test_a_reply_made_just_before_an_endless_script_is_still_sent():
    with (
        our_process(busy_reply_threshold=20) as server,
        Wire(server.socket) as runner,
        Wire(server.socket) as other,
    ):
        runner("PING"), other("PING"), other("PING")
        freeze(server.process)  # The server then reads both requests in one pass.
        other.send("ECHO", "first"), runner.send("EVAL", ENDLESS[0], 0)
        server.process.send_signal(signal.SIGCONT)
        assert (other.receive(), other("SCRIPT", "KILL")) == (b"first", OK)


def test_one_that_has_written_ends_only_with_the_server_and_leaves_nothing(tmp_path):
    settings = {"dir": tmp_path, "appendonly": "yes", "busy_reply_threshold": 20}
    with our_process(**settings) as server, Wire(server.socket) as runner, Wire(server.socket) as other:
        runner("SET", "before", 1)
        runner(
            "FUNCTION",
            "LOAD",
            "#!lua name=l\nredis.register_function('f', function() redis.call('set', 'half', 1)"
            " while true do end end)",
        )
        runner.send("FCALL", "f", 0)
        wait_for(lambda: is_error(other("PING")))
        assert other("FUNCTION", "KILL").value.startswith(b"UNKILLABLE")
        assert other("FUNCTION", "STATS")[1][:2] == [b"name", b"f"]
        other.send("SHUTDOWN", "NOSAVE")
        assert server.process.wait(30) == 0
    assert values_in(tmp_path) == {"before": "1"}


def test_a_library_may_only_register(ours):
    for body in (
        "while true do end",
        "local found = ('a'):rep(3000):find('.-.-.-.-.-b')",
        "redis.call('ping')",
        "return 1",
        "redis.register_function('a b', type)",
    ):
        assert is_error(ours("FUNCTION", "LOAD", f"#!lua name=l\n{body}")), body
    assert ours("FUNCTION", "LIST") == []


def test_out_of_memory_stops_a_script_only_before_its_first_write(ours):
    ours("SET", "big", "x" * 10_000)
    ours("CONFIG", "SET", "maxmemory", 1)
    assert ours("EVAL", "return redis.call('set', 'a', 1)", 0).value.startswith(b"OOM")
    assert ours("EVAL", "redis.call('del', 'none') return redis.call('set', 'a', 1)", 0) == OK
    assert ours("EVAL", "#!lua flags=allow-oom\nreturn redis.call('set', 'a', 2)", 0) == OK


def test_an_old_log_of_scripts_is_replayed_as_its_server_does(tmp_path):
    chance = random.Random(1)
    script = """
    redis.call('publish', 'c', 'm')
    redis.call('sadd', 's', ARGV[1], math.random(1000), 0.1, 1e17, 2^63)
    redis.call('set', KEYS[1], table.concat(redis.call('smembers', 's')) .. cjson.encode({math.random()}))"""
    with logging_server(REDIS_6_2, data := tmp_path / "data", appendfsync="always") as server:
        server("DEBUG", "lua-always-replicate-commands", 0)
        name = server("SCRIPT", "LOAD", script)
        for number in range(20):
            server("EVALSHA", name, 1, f"k{number}", f"member {chance.random()}")
        expected = {f"k{number}": server("GET", f"k{number}").decode() for number in range(20)}
    assert re.search(rb"(?i)\r\neval\r\n", (data / "appendonly.aof").read_bytes())
    assert values_in(data, "--type", "string") == expected


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        *((each, "still running") for each in ENDLESS[::2]),
        ("redis.pcall('config', 'set', 'dir', '/')", "unknown command"),
    ],
)
def test_a_runaway_script_in_a_log_is_an_error(saved, script, cause):
    log = saved(commands("SET a 1") + request("EVAL", script, 0), "log.aof")
    flags = ("-o", log.with_name("out.rdb"), "--script-timeout", "50ms")
    assert cause in aoftool("replay", log, *flags, expect=4).stderr
    aoftool("replay", log, *flags, "--skip", "log.aof:27")


def test_replies_count_toward_the_memory_limit():
    hoard = "local t = {} for i = 1, 200 do t[i] = 0 end "
    hoard += "for i = 1, 200 do t[i] = redis.call('getrange', 'k', i, -1) end"
    with our_process(lua_memory_limit="8mb") as server, Wire(server.socket) as wire:
        wire("SET", "k", "x" * (1 << 20))
        assert b"not enough memory" in wire("EVAL", hoard, 0).value
        assert wire("EVAL", "return 1", 0) == 1
