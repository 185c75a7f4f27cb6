from libc.stddef cimport ptrdiff_t

ctypedef void* State
ctypedef int (*Function)(State) noexcept nogil
ctypedef void (*Hook)(State, void*) noexcept nogil

cdef enum:
    REGISTRY = -10000
    GLOBALS = -10002
    FIRST_UPVALUE = -10003  # The other upvalues count down from this index.

cdef enum:
    NIL = 0
    BOOLEAN = 1
    NUMBER = 3
    STRING = 4
    TABLE = 5
    FUNCTION = 6

cdef extern from *:
    """
    #include <stdio.h>
    typedef struct { char* at; int pieces; void* state; char space[BUFSIZ]; } LuaText;
    """
    ctypedef struct Text "LuaText":  # This is Lua's string buffer.
        pass

cdef struct Core:
    void (*call)(State, int, int) noexcept nogil
    void (*createtable)(State, int, int) noexcept nogil
    int (*error)(State) noexcept nogil
    void (*getfield)(State, int, const char*) noexcept nogil
    void (*gettable)(State, int) noexcept nogil
    int (*gettop)(State) noexcept nogil
    void (*insert)(State, int) noexcept nogil
    int (*iscfunction)(State, int) noexcept nogil
    int (*isstring)(State, int) noexcept nogil
    int (*lessthan)(State, int, int) noexcept nogil
    int (*next)(State, int) noexcept nogil
    size_t (*objlen)(State, int) noexcept nogil
    int (*pcall)(State, int, int, int) noexcept nogil
    void (*pushboolean)(State, int) noexcept nogil
    void (*pushcclosure)(State, Function, int) noexcept nogil
    void (*pushinteger)(State, ptrdiff_t) noexcept nogil
    void (*pushlightuserdata)(State, void*) noexcept nogil
    void (*pushlstring)(State, const char*, size_t) noexcept nogil
    void (*pushnil)(State) noexcept nogil
    void (*pushnumber)(State, double) noexcept nogil
    void (*pushvalue)(State, int) noexcept nogil
    void (*rawgeti)(State, int, int) noexcept nogil
    void (*rawset)(State, int) noexcept nogil
    void (*rawseti)(State, int, int) noexcept nogil
    void (*replace)(State, int) noexcept nogil
    void (*setfield)(State, int, const char*) noexcept nogil
    int (*sethook)(State, Hook, int, int) noexcept nogil
    void (*settop)(State, int) noexcept nogil
    int (*toboolean)(State, int) noexcept nogil
    Function (*tocfunction)(State, int) noexcept nogil
    ptrdiff_t (*tointeger)(State, int) noexcept nogil
    const char* (*tolstring)(State, int, size_t*) noexcept nogil
    double (*tonumber)(State, int) noexcept nogil
    void* (*touserdata)(State, int) noexcept nogil
    int (*type)(State, int) noexcept nogil
    const char* (*type_name)(State, int) noexcept nogil

cdef struct Auxiliary:
    void (*addlstring)(Text*, const char*, size_t) noexcept nogil
    void (*addvalue)(Text*) noexcept nogil
    int (*argerror)(State, int, const char*) noexcept nogil
    void (*buffinit)(State, Text*) noexcept nogil
    ptrdiff_t (*checkinteger)(State, int) noexcept nogil
    const char* (*checklstring)(State, int, size_t*) noexcept nogil
    void (*checkstack)(State, int, const char*) noexcept nogil
    void (*checktype)(State, int, int) noexcept nogil
    int (*error)(State, const char*, ...) noexcept nogil
    ptrdiff_t (*optinteger)(State, int, ptrdiff_t) noexcept nogil
    const char* (*optlstring)(State, int, const char*, size_t*) noexcept nogil
    void (*pushresult)(Text*) noexcept nogil

cdef Core lua
cdef Auxiliary aux

cdef void define(State state, const char* library, const char* name, Function function) noexcept nogil
