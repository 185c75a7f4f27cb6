from tests.server.families import (
    arrays,
    bitmaps,
    functions,
    geo,
    hashes,
    hyperloglog,
    keys,
    later_options,
    later_streams,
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

REDIS_8_FAMILIES = [
    arrays.arrays,
    later_options.later_strings,
    later_options.later_hashes,
    later_options.counted_unions,
    later_streams.later_streams,
]
VALKEY_9_FAMILIES = [later_options.valkey_options, later_options.polygons]
