"""Has one module for each family of commands. Importing a module registers its handlers."""

from server.core.registry import import_handlers

import_handlers(__name__, __path__)
