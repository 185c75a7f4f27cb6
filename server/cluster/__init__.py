"""The cluster protocol. Only bus.py has sockets, only nodes_file.py has a file, and none has a clock."""
