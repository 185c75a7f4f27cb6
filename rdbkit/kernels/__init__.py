"""The compiled code of every format shares these buffers, spans, filters and checksums."""
