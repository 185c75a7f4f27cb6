"""Writes command lines that a POSIX shell reads back word for word, and that are safe to show."""

import os
import re
import shlex


def shell_line(*words: object) -> str:
    return " ".join(map(_quoted, map(str, words)))


def path_word(path: str) -> str:
    """A program would take a name that begins with a dash for an option."""
    return f"./{path}" if path.startswith("-") else path


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # A command substitution drops its last line breaks, so those follow it in quotes.
    body = word.rstrip("\n")
    spelled = re.sub(rb"[^\w./: ]", lambda found: b"\\%03o" % found[0][0], os.fsencode(body)).decode()
    return f"\"$(printf '{spelled}')\"" + (shlex.quote(word[len(body) :]) if body != word else "")
