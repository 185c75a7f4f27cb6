"""Carries a script's commands to Python, and their replies back as Lua values, by Redis's rules.

A Lua error exits by longjmp. So whatever can raise one while Python objects are owned runs under lua_pcall.
"""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from server.core._dispatch cimport Caller, Command, Dispatcher, accepts
from server.core.lua._api cimport FIRST_UPVALUE, GLOBALS, NUMBER, STRING, State, aux, lua
from server.core.lua._meter cimport look_if_due

from itertools import chain

from rdbkit.kernels._doubles import score_text
from server.core import replies
from server.core.lua.values import ScriptError


cdef extern from "Python.h" nogil:
    bint PyBytes_CheckExact(PyObject* value)
    bint PyFloat_CheckExact(PyObject* value)
    bint PyList_CheckExact(PyObject* value)
    bint PyTuple_CheckExact(PyObject* value)
    const char* PyBytes_AS_STRING(PyObject* data)
    Py_ssize_t PyBytes_GET_SIZE(PyObject* data)
    double PyFloat_AS_DOUBLE(PyObject* number)
    Py_ssize_t PySequence_Fast_GET_SIZE(PyObject* sequence)
    PyObject** PySequence_Fast_ITEMS(PyObject* sequence)
    PyObject* Py_None
    PyObject* Py_True

cdef object Status = replies.Status, ReplyError = replies.ReplyError, Block = replies.Block


cdef class Line:
    """`guest` is what runs in the Lua state. This object must live for as long as scripts run there."""

    cdef public object guest
    cdef public bint ran_out_of_memory  # Python did, in a call by the guest.

    def install(self, size_t address):
        """Adds `debug.ask` to the Lua state that has a thread at that address."""
        cdef State state = <State>address
        lua.getfield(state, GLOBALS, "debug")
        lua.pushlightuserdata(state, <void*>self)
        lua.pushcclosure(state, push_protected, 0)
        lua.pushcclosure(state, ask, 2)
        lua.setfield(state, -2, "ask")
        lua.settop(state, -2)


cdef int ask(State state) noexcept nogil:
    """Runs a command. Returns true and its reply, or false and either its error or a message."""
    cdef bint is_pushed
    look_if_due(state)
    with gil:
        is_pushed = answer(state, <Line>lua.touserdata(state, FIRST_UPVALUE))
    return 2 if is_pushed else lua.error(state)


cdef bint answer(State state, Line line) noexcept:
    """Returns False if Lua had no room for the reply, and then leaves Lua's error on the stack."""
    cdef bint succeeded = False
    try:
        reply = reply_to(line.guest, arguments_in(state, line.guest.is_replayed))
        value = as_lua(reply, line.guest.resp3)
        if type(reply) is ReplyError:
            line.guest.note_error(reply)
        else:
            succeeded = True
    except ScriptError as error:
        value = error.args[0].encode()
    except MemoryError:
        line.ran_out_of_memory, value = True, b"not enough memory"
    except BaseException:  # None of Python's exceptions may reach a script.
        value = b"a library function failed"
    lua.pushboolean(state, succeeded)
    lua.pushvalue(state, FIRST_UPVALUE - 1)
    lua.pushlightuserdata(state, <void*>value)
    return lua.pcall(state, 1, 1, 0) == 0


cdef object reply_to(object guest, list argv):
    """Runs a command that no rule stands against, and leaves all others to the guest."""
    cdef Caller session = guest.usual_session
    if session is None or session.is_restricted or not argv or guest.stop_reason is not None:
        return guest.reply_to(argv)
    cdef Dispatcher engine = <Dispatcher?>session.engine
    cdef Command command = engine.command_named(<bytes>argv[0])
    if command is None or not (command.suits_scripts and accepts(command, len(argv))):
        return guest.reply_to(argv)
    if command.writes:
        if engine.write_refusal is not None:
            return guest.reply_to(argv)
        guest.has_written = True
    reply = Dispatcher.call(engine, session, command, argv)
    return reply.otherwise if type(reply) is Block else reply


cdef list arguments_in(State state, bint is_replayed):
    """Returns None if one of them is neither a string nor a number."""
    cdef list argv = []
    cdef const char* text
    cdef size_t size
    cdef double number
    cdef int index
    for index in range(1, lua.gettop(state) + 1):
        if lua.type(state, index) == STRING:
            text = lua.tolstring(state, index, &size)
            argv.append(text[:size])
        elif lua.type(state, index) == NUMBER:
            number = lua.tonumber(state, index)
            if is_replayed:  # Servers that logged whole scripts printed all 17 digits.
                argv.append(b"%.17g" % <object>number)
            elif -2.0 ** 62 <= number <= 2.0 ** 62 and number == <int64_t>number:
                argv.append(b"%d" % <int64_t>number)
            else:
                argv.append(score_text(number))
        else:
            return None
    return argv


cdef object as_lua(object reply, bint resp3):
    """A list stands for a table of its items, and a tuple for one whose keys and values alternate."""
    kind = type(reply)
    if kind is bytes:
        return reply
    if kind is int or kind is bool:
        return float(reply)
    if reply is None or reply is replies.NULL_ARRAY:
        return None if resp3 else False
    if kind is list or kind is tuple:
        return [as_lua(each, resp3) for each in reply]
    if kind is Status or kind is ReplyError:
        return (b"ok", bytes(reply)) if kind is Status else (b"err", bytes(reply.line))
    if kind is float or kind is replies.DoubleText:
        return (b"double", float(reply)) if resp3 else score_text(reply) if kind is float else bytes(reply)
    if kind is replies.Verbatim and resp3:
        return b"verbatim_string", (b"string", bytes(reply), b"format", b"txt")
    if kind is replies.BigNumber and resp3:
        return b"big_number", bytes(reply)
    if isinstance(reply, (bytes, str)):
        return reply.encode() if isinstance(reply, str) else bytes(reply)
    if kind is replies.Members and resp3:
        return b"set", tuple([part for each in reply for part in (as_lua(each, resp3), True)])
    if kind is dict or (kind is replies.Pairs and not resp3):
        reply = chain.from_iterable(reply.items() if kind is dict else reply)
    items = [as_lua(each, resp3) for each in reply]
    return (b"map", tuple(items)) if kind is dict and resp3 else items


cdef int push_protected(State state) noexcept nogil:
    push(state, <PyObject*>lua.touserdata(state, 1))
    return 1


cdef void push(State state, PyObject* value) noexcept nogil:
    """The value is a result of `as_lua`."""
    cdef Py_ssize_t index
    if PyBytes_CheckExact(value):
        lua.pushlstring(state, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value))
    elif PyFloat_CheckExact(value):
        lua.pushnumber(state, PyFloat_AS_DOUBLE(value))
    elif PyList_CheckExact(value) or PyTuple_CheckExact(value):
        aux.checkstack(state, 3, "a reply is nested too deeply")
        lua.createtable(state, 0, 0)
        for index in range(PySequence_Fast_GET_SIZE(value)):
            push(state, PySequence_Fast_ITEMS(value)[index])
            if PyList_CheckExact(value):
                lua.rawseti(state, -2, index + 1)
            elif index % 2:
                lua.rawset(state, -3)
    elif value == Py_None:
        lua.pushnil(state)
    else:
        lua.pushboolean(state, value == Py_True)
