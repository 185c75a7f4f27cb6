-- Builds the only globals that a script sees. `host` has Python's functions, which stay upvalues in here.
local host = ...
local lift, restore, must_stop = host.lift, host.restore, host.must_stop
local sethook, watch, getinfo, ask = debug.sethook, debug.watch, debug.getinfo, debug.ask

local MOST_RESULTS = 8000

local null, protected, catcher = newproxy(), {}, nil

-- Finds the line of the script that is running. A tail call leaves no line, and nor does pcall(library.name).
local function position()
    for level = 2, 200 do
        local frame = getinfo(level, "Slf")
        if not frame or frame.func == catcher then
            return nil
        elseif frame.source == "@user_script" or frame.source == "@user_function" then
            return frame.currentline, frame.source:sub(2) .. ":" .. frame.currentline .. ": "
        end
    end
end

local function fail(message)
    local _, place = position()
    error((place or "") .. message, 0)
end

local function hook()
    if must_stop() then
        sethook(hook, "", 1) -- Fire on every instruction, so that no pcall can continue.
        error("stopped", 0)
    end
end
watch(hook)

-- Python must not run out of Lua's memory, and none of its exceptions may reach a script.
local function outcome(returned, succeeded, ...)
    if not restore() then
        error("not enough memory", 0)
    elseif not returned then
        fail("a library function failed")
    elseif not succeeded then
        if type((...)) == "table" then
            error((...), 0)
        end
        fail((...))
    end
    return ...
end

local function hosted(functions)
    local wrapped = {}
    for name, inner in pairs(functions) do
        wrapped[name] = function(...)
            hook()
            lift()
            return outcome(pcall(inner, ...))
        end
    end
    return wrapped
end

local function refuse_change()
    fail("Attempt to modify a readonly table")
end

local function read_only(contents)
    local view = setmetatable({}, {__index = contents, __newindex = refuse_change, __metatable = false})
    protected[view] = contents
    return view
end

local function copy(source, names)
    local chosen = {}
    for name in names:gmatch("%S+") do
        chosen[name] = source[name]
    end
    return chosen
end

local function guarded(change)
    return function(target, ...)
        if protected[target] then
            refuse_change()
        end
        return change(target, ...)
    end
end

-- A hook applies to only one coroutine.
local function hooked(body)
    if type(body) ~= "function" then
        fail("bad argument #1 (Lua function expected)")
    end
    hook()
    return function(...)
        watch(hook)
        return body(...)
    end
end

-- At the deepest nesting the hook cannot be called, so every catcher of errors checks for a stop too.
local function with_error_text(succeeded, ...)
    if not succeeded then
        hook()
    end
    if not succeeded and type((...)) == "table" and type(rawget((...), "err")) == "string" then
        return false, rawget((...), "err")
    end
    return succeeded, ...
end

local globals = copy(_G, "_VERSION assert error gcinfo getmetatable ipairs next rawequal rawget select")
local environment = read_only(globals)
local lookup = debug.getmetatable(environment)
local strict = {
    __index = function(_, name)
        fail("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'")
    end,
}
setmetatable(globals, strict)

local function compile(source, name)
    if source:byte(1) == 27 then
        return nil, "bytecode cannot be loaded"
    end
    local compiled, problem = loadstring(source, name)
    return compiled and setfenv(compiled, environment), problem
end

string.dump, getmetatable("").__metatable = nil, false

local redis, json, chance = hosted(host.redis), hosted(host.cjson), hosted(host.math)
local cjson = host.make_cjson(json.encode, json.decode, null, fail)
for name, value in pairs(host.constants) do
    redis[name] = value
end

-- A new library's top level sees only this. If it could use more, Redis would refuse a file that holds it.
local registrar = copy(
    redis, "register_function log LOG_DEBUG LOG_VERBOSE LOG_NOTICE LOG_WARNING REDIS_VERSION REDIS_VERSION_NUM"
)
local register_function = redis.register_function
registrar = read_only(setmetatable(registrar, strict))
local loading_globals = setmetatable({redis = registrar, server = registrar}, strict)

local function set_loading(is_loading, is_new)
    lookup.__index = is_new and loading_globals or globals
    redis.register_function = is_loading and register_function or nil
end
set_loading(false, false)

-- A command's error is a table. Any other failure is a message.
function redis.pcall(...)
    local succeeded, value = ask(...)
    if not succeeded and type(value) ~= "table" then
        fail(value)
    end
    return value
end

function redis.call(...)
    local succeeded, value = ask(...)
    if succeeded then
        return value
    elseif type(value) == "table" then
        error(value, 0)
    end
    fail(value)
end

local cmsgpack = copy(debug, "unpack unpack_one unpack_limit")
cmsgpack.pack = hosted(host.cmsgpack).pack
math.random, math.randomseed = chance.random, chance.randomseed
table.insert = guarded(table.insert)

local libraries = {
    redis = redis, server = redis, cjson = cjson, string = string, table = table, math = math,
    cmsgpack = cmsgpack, struct = hosted(host.struct), bit = hosted(host.bit), os = copy(os, "clock"),
    coroutine = copy(coroutine, "resume running status yield"),
}
for _, name in ipairs({"create", "wrap"}) do
    libraries.coroutine[name] = function(body)
        return coroutine[name](hooked(body))
    end
end
for name, library in pairs(libraries) do
    globals[name] = read_only(library)
end

globals._G, globals.tonumber, globals.tostring, globals.type = environment, tonumber, tostring, type
globals.rawset, globals.setmetatable = guarded(rawset), guarded(setmetatable)

function globals.loadstring(source, name)
    return compile(tostring(source), type(name) == "string" and name or nil)
end

function globals.pcall(...)
    return with_error_text(pcall(...))
end
catcher = globals.pcall

local function handled(handler, succeeded, ...)
    if succeeded then
        return true, ...
    end
    hook()
    return false, (select(2, pcall(handler, (...))))
end

-- The handler runs after the unwinding. For an error inside the hook it would run with no hook.
function globals.xpcall(body, handler)
    return handled(handler, pcall(body))
end

-- The arguments and the results share one stack, so none is added.
function globals.unpack(...)
    local list, first, last = ...
    first, last = tonumber(first or 1), tonumber(last or type(list) == "table" and #list or 0)
    local span = first and last and last - first or 0
    local fits = span < MOST_RESULTS - 3 or span < MOST_RESULTS - select("#", ...)
    if first and last and not (fits and -2 ^ 30 < first and first < 2 ^ 30 and -2 ^ 30 < last) then
        fail("too many results to unpack")
    end
    return unpack(...)
end

local function next_in_view(view, key)
    return next(protected[view] or view, key)
end

function globals.pairs(source)
    if type(source) ~= "table" then
        fail("bad argument #1 to 'pairs' (table expected, got " .. type(source) .. ")")
    end
    return protected[source] and next_in_view or next, source, nil
end

function globals.collectgarbage(option)
    return collectgarbage(option == "count" and "count" or "collect")
end

-- A function takes its keys and arguments as parameters, and a script as globals.
local function run(body, keys, arguments, is_function)
    local line
    watch(hook)
    globals.KEYS, globals.ARGV = not is_function and keys or nil, not is_function and arguments or nil
    restore()
    local succeeded, result = xpcall(
        function()
            if is_function then
                return body(keys, arguments)
            end
            return body()
        end,
        function(problem)
            line = position()
            return problem
        end
    )
    lift()
    globals.KEYS, globals.ARGV = nil, nil
    return succeeded, result, line
end

return compile, run, null, collectgarbage, debug.give, set_loading
