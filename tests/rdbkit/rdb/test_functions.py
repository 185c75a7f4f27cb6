import pytest

from rdbkit import Function
from rdbkit.rdb.functions import function_names


def library(code):
    return Function(b"#!lua name=lib\n" + code.encode())


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("redis.register_function('a', f) server.register_function (\n\"B\" , g)", {b"a", b"b"}),
        ("redis.register_function{function_name='a', callback=f}", {b"a"}),
        ("redis.register_function({\n  callback = f, -- it's first\n  function_name = 'a'\n})", {b"a"}),
        ("-- redis.register_function('a', f)\n--[=[ ]]\nredis.register_function('b', f) ]=]", set()),
        ("local help = \"\\\" redis.register_function('a', f)\"", set()),
        ("local dashes = '--' redis.register_function('a', f)", {b"a"}),
        ("redis.register_function('v2_' .. name, f)", set()),
        ("redis.register_function{callback=function() log{function_name='a'} end}", set()),
        ("[[" * 200_000, set()),
    ],
    ids=range(9),
)
def test_the_names_that_a_library_spells_out(code, names):
    assert function_names(library(code)) == names
