"""Binds Lua's C API from lupa's extension, which has no headers to compile against.

A Lua error exits by longjmp. A function that Lua calls must therefore own no Python object and no memory.
"""

from posix.dlfcn cimport RTLD_NOW, dlopen, dlsym

import os

from lupa import lua51

cdef bytes path = os.fsencode(lua51.__file__)
cdef void* extension = dlopen(path, RTLD_NOW)


cdef int bind(void* slot, str name) except -1:
    cdef void* found = NULL if extension == NULL else dlsym(extension, name.encode())
    if found == NULL:
        raise ImportError(f"This build of lupa does not export {name}, which scripts need.")
    (<void**>slot)[0] = found
    return 0


cdef void define(State state, const char* library, const char* name, Function function) noexcept nogil:
    """The function that had the name becomes the upvalue of the new one."""
    lua.getfield(state, GLOBALS, library)
    lua.getfield(state, -1, name)
    lua.pushcclosure(state, function, 1)
    lua.setfield(state, -2, name)
    lua.settop(state, -2)


bind(&lua.call, "lua_call")
bind(&lua.createtable, "lua_createtable")
bind(&lua.error, "lua_error")
bind(&lua.getfield, "lua_getfield")
bind(&lua.gettable, "lua_gettable")
bind(&lua.gettop, "lua_gettop")
bind(&lua.insert, "lua_insert")
bind(&lua.iscfunction, "lua_iscfunction")
bind(&lua.isstring, "lua_isstring")
bind(&lua.lessthan, "lua_lessthan")
bind(&lua.next, "lua_next")
bind(&lua.objlen, "lua_objlen")
bind(&lua.pcall, "lua_pcall")
bind(&lua.pushboolean, "lua_pushboolean")
bind(&lua.pushcclosure, "lua_pushcclosure")
bind(&lua.pushinteger, "lua_pushinteger")
bind(&lua.pushlightuserdata, "lua_pushlightuserdata")
bind(&lua.pushlstring, "lua_pushlstring")
bind(&lua.pushnil, "lua_pushnil")
bind(&lua.pushnumber, "lua_pushnumber")
bind(&lua.pushvalue, "lua_pushvalue")
bind(&lua.rawgeti, "lua_rawgeti")
bind(&lua.rawset, "lua_rawset")
bind(&lua.rawseti, "lua_rawseti")
bind(&lua.replace, "lua_replace")
bind(&lua.setfield, "lua_setfield")
bind(&lua.sethook, "lua_sethook")
bind(&lua.settop, "lua_settop")
bind(&lua.toboolean, "lua_toboolean")
bind(&lua.tocfunction, "lua_tocfunction")
bind(&lua.tointeger, "lua_tointeger")
bind(&lua.tolstring, "lua_tolstring")
bind(&lua.tonumber, "lua_tonumber")
bind(&lua.touserdata, "lua_touserdata")
bind(&lua.type, "lua_type")
bind(&lua.type_name, "lua_typename")
bind(&aux.addlstring, "luaL_addlstring")
bind(&aux.addvalue, "luaL_addvalue")
bind(&aux.argerror, "luaL_argerror")
bind(&aux.buffinit, "luaL_buffinit")
bind(&aux.checkinteger, "luaL_checkinteger")
bind(&aux.checklstring, "luaL_checklstring")
bind(&aux.checkstack, "luaL_checkstack")
bind(&aux.checktype, "luaL_checktype")
bind(&aux.error, "luaL_error")
bind(&aux.optinteger, "luaL_optinteger")
bind(&aux.optlstring, "luaL_optlstring")
bind(&aux.pushresult, "luaL_pushresult")
