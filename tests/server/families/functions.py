from tests.support.differential import Step, unordered
from tests.support.handmade import function, sealed


def source(library, name):
    registrations = [
        f"-- register_function('no', f)\nredis.register_function('{name}', function() end)",
        f"redis.register_function{{function_name='{name}', callback=function() end, flags={{'no-writes'}}}}",
        f'redis.register_function{{function_name="{name}", description="d", callback=function() end}}',
    ]
    return [f"#!lua name={library}\n{code}" for code in registrations]


BAD = [
    "return 1",
    "#!lua name=a",
    "#!lua\n",
    "#!js name=z\n",
    "#!lua name=a-b\n",
    "#!lua x=1\n",
    "#!lua name=z\n(",
    "#!lua name=z\n",
]


def functions(r):
    good = r.choice(source(r.choice("abC"), r.choice("fgh")))
    payload = r.choice(
        [sealed(function(good.encode()) + b"\x0c\x00"), sealed(b"\x00\x01v\x0c\x00"), b"short"]
    )
    script = r.choice(["return 1", "return (", "#!lua\nreturn 2"])
    return r.choice(
        [
            *[Step(["FUNCTION", "LOAD", *r.maybe("REPLACE"), good if r.random() < 0.8 else r.choice(BAD)])]
            * 3,
            Step(["FUNCTION", "DELETE", r.choice("abC")]),
            Step(
                ["FUNCTION", "LIST", *r.some("WITHCODE", ["LIBRARYNAME", "[ac]*"])], unordered, garbles=False
            ),
            Step(
                ["FUNCTION", "RESTORE", payload, *r.maybe(r.choice(["FLUSH", "APPEND", "REPLACE"]), odds=0.7)]
            ),
            Step(["FUNCTION", r.choice(["STATS", "KILL", "FLUSH"])]),
            Step(
                [
                    "SCRIPT",
                    *r.choice(
                        [["LOAD", script], ["FLUSH"], ["EXISTS", "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"]]
                    ),
                ]
            ),
        ]
    )
