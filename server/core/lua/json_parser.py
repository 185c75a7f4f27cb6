"""Parses JSON as cjson does: at any depth, with the numbers that C reads, and with cjson's errors."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from server.core.lua.values import Bridge, ScriptError, Value

_SPACE = re.compile(rb"[ \t\r\n]*")
_NUMBER = re.compile(
    rb"(?i)[+-]?(?:(?P<hex>0x(?:[\da-f]+\.?[\da-f]*|\.[\da-f]+)(?:p[+-]?\d+)?)"
    rb"|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf(?:inity)?|nan(?P<tag>\(\w*\))?)"
)
_INVALID_NUMBER = re.compile(rb"(?i)\+|-?(?:0[x\d]|inf|nan)")
_WORD = re.compile(rb"true|false|null")
_PLAIN_TEXT = re.compile(rb'[^"\\\0]*')
_CODE_POINT = re.compile(
    rb"\\u([dD][89abAB][\da-fA-F]{2})\\u([dD][c-fC-F][\da-fA-F]{2})|\\u(?![dD][89a-fA-F])([\da-fA-F]{4})"
)
_ESCAPES = {
    bytes([name]): bytes([meant]) for name, meant in zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True)
}
_MARKS = {b"{": "T_OBJ_BEGIN", b"}": "T_OBJ_END", b"[": "T_ARR_BEGIN", b"]": "T_ARR_END"}
_MARKS |= {b":": "T_COLON", b",": "T_COMMA", b"": "T_END", b"\0": "T_END"}
_SCALARS = ("T_STRING", "T_NUMBER", "T_BOOLEAN", "T_NULL")
_ENDS = {"T_OBJ_BEGIN": "T_OBJ_END", "T_ARR_BEGIN": "T_ARR_END"}


class _Token(NamedTuple):
    kind: str  # For what is no token, this says why.
    at: int
    value: Value = None

    def unexpected(self, wanted: str) -> ScriptError:
        return ScriptError(f"Expected {wanted} but found {self.kind} at character {self.at + 1}")


class _Open(NamedTuple):
    """Holds an object or an array that has not ended. `place` is its key in the one around it."""

    end: str
    items: dict[Value, Value]
    place: Value


def parse(text: bytes, bridge: Bridge, max_depth: int, takes_invalid_numbers: bool) -> Value:
    if len(text) > 1 and b"\0" in text[:2]:
        raise ScriptError("JSON parser does not support UTF-16 or UTF-32")
    tokens, budget = _tokens(text, bridge, takes_invalid_numbers), bridge.budget()
    nest, token = [_Open("T_END", {}, None)], next(tokens)
    while True:
        place: Value = len(nest[-1].items) + 1
        if nest[-1].end == "T_OBJ_END":
            place, token = _name(token, tokens), next(tokens)
        budget.spend(token.value)
        if token.kind in _ENDS:
            if len(nest) > max_depth:
                cause = f"Found too many nested data structures ({len(nest)})"
                raise ScriptError(f"{cause} at character {token.at + 1}")
            nest.append(_Open(_ENDS[token.kind], {}, place))
            if (token := next(tokens)).kind != nest[-1].end:
                continue
        elif token.kind in _SCALARS:
            nest[-1].items[place], token = token.value, next(tokens)
        else:
            raise token.unexpected("value")
        while token.kind == nest[-1].end:
            ended = nest.pop()
            if not nest:
                return ended.items[1]
            nest[-1].items[ended.place], token = bridge.table(ended.items), next(tokens)
        if len(nest) == 1:
            raise token.unexpected("the end")
        if token.kind != "T_COMMA":
            raise token.unexpected(f"comma or {'object' if nest[-1].end == 'T_OBJ_END' else 'array'} end")
        token = next(tokens)


def _name(token: _Token, tokens: Iterator[_Token]) -> Value:
    if token.kind != "T_STRING":
        raise token.unexpected("object key string")
    if (colon := next(tokens)).kind != "T_COLON":
        raise colon.unexpected("colon")
    return token.value


def _tokens(text: bytes, bridge: Bridge, takes_invalid_numbers: bool) -> Iterator[_Token]:
    words = {b"true": ("T_BOOLEAN", True), b"false": ("T_BOOLEAN", False), b"null": ("T_NULL", bridge.null)}
    end = 0
    while True:
        at = _past(_SPACE, text, end)
        if (first := text[at : at + 1]) in _MARKS:
            token, end = _Token(_MARKS[first], at), at + 1
        elif first == b'"':
            token, end = _string(text, at)
        elif word := _WORD.match(text, at):
            token, end = _Token(words[word[0]][0], at, words[word[0]][1]), word.end()
        else:
            token, end = _number(text, at, takes_invalid_numbers)
        yield token


def _past(pattern: re.Pattern[bytes], text: bytes, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at


def _number(text: bytes, at: int, takes_invalid: bool) -> tuple[_Token, int]:
    is_invalid = _INVALID_NUMBER.match(text, at)
    if text[at] not in b"-0123456789" and not (is_invalid and takes_invalid):
        return _Token("invalid token", at), at
    if (is_invalid and not takes_invalid) or not (found := _NUMBER.match(text, at)):
        return _Token("invalid number", at), at
    digits = found[0].removesuffix(found["tag"] or b"").decode()
    try:
        number = float.fromhex(digits) if found["hex"] else float(digits)
    except OverflowError:
        number = float("-inf" if digits[0] == "-" else "inf")
    return _Token("T_NUMBER", at, number), found.end()


def _string(text: bytes, start: int) -> tuple[_Token, int]:
    value, at = bytearray(), start + 1
    while True:
        value += text[at : (at := _past(_PLAIN_TEXT, text, at))]
        mark, escaped = text[at : at + 1], text[at + 1 : at + 2]
        if mark == b'"':
            return _Token("T_STRING", start, bytes(value)), at + 1
        if mark != b"\\":
            return _Token("unexpected end of string", at), at
        if escaped in _ESCAPES:
            value += _ESCAPES[escaped]
            at += 2
        elif found := _CODE_POINT.match(text, at):
            value += bytes.fromhex(b"".join(found.groups(b"")).decode()).decode("utf-16-be").encode()
            at = found.end()
        else:
            return _Token("invalid unicode escape code" if escaped == b"u" else "invalid escape code", at), at
