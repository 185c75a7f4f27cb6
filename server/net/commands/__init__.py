"""Has the commands that need a connection or the process. Importing a module registers its handlers."""

from server.core.registry import import_handlers

import_handlers(__name__, __path__)
