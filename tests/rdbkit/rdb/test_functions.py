import pytest

from rdbkit import Function
from rdbkit.rdb.functions import function_names, valkey_calls


def library(code):
    return Function(b"#!lua name=lib\n" + code.encode())


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("redis.register_function('a', f) server.register_function (\n\"B\" , g)", {b"a", b"b"}),
        ("redis.register_function{function_name='a', callback=f}", {b"a"}),
        ("redis.register_function({\n  callback = f, -- it's first\n  function_name = 'a'\n})", {b"a"}),
        ("-- redis.register_function('a', f)\n--[=[ ]]\nredis.register_function('b', f) ]=]", set()),
        ('local help = "\\" redis.register_function(\'a\', f)"', set()),
        ("local dashes = '--' redis.register_function('a', f)", {b"a"}),
        ("redis.register_function('v2_' .. name, f)", set()),
        ("redis.register_function{callback=function() log{function_name='a'} end}", set()),
        ("[[" * 200_000, set()),
    ],
    ids=range(9),
)
def test_the_names_that_a_library_spells_out(code, names):
    assert function_names(library(code)) == names


@pytest.mark.parametrize(
    ("code", "calls"),
    [
        (
            "server.register_function('a', function() server.pcall('PING') end)",
            {b"register_function", b"pcall"},
        ),
        ("local server = redis server.register_function('a', f)", set()),
        ("my_server.call() config.server.call() print('server.call') -- server.call", set()),
    ],
)
def test_uses_of_valkeys_own_table(code, calls):
    assert valkey_calls(library(code)) == calls
