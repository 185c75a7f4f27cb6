from tests.server.families import (
    bitmaps,
    functions,
    geo,
    hashes,
    hyperloglog,
    keys,
    lcs,
    lists,
    sets,
    sort,
    sorted_sets,
    streams,
    strings,
)

EVERY_FAMILY = [
    getattr(module, module.__name__.rpartition(".")[2])
    for module in (
        bitmaps,
        functions,
        geo,
        hashes,
        hyperloglog,
        keys,
        lcs,
        lists,
        sets,
        sort,
        sorted_sets,
        streams,
        strings,
    )
]
