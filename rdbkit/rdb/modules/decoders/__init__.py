"""Has one file for each module, or for each type of a module that has several."""
