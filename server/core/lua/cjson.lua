-- Makes a `cjson` library with settings of its own. cjson.py does the encoding and the decoding.
local encode, decode, null, fail = ...

local MOST = 2 ^ 31 - 1

local function refuse(position, name, cause)
    fail("bad argument #" .. position .. " to '" .. name .. "' (" .. cause .. ")")
end

local function between(lowest, highest)
    return function(value, position, name)
        local number = tonumber(value) or refuse(position, name, "number expected, got " .. type(value))
        number = math.modf(number)
        if not (lowest <= number and number <= highest) then
            refuse(position, name, "expected integer between " .. lowest .. " and " .. highest)
        end
        return number
    end
end

local function one_of(meanings)
    return function(value, position, name)
        if type(value) == "boolean" then
            return value
        elseif type(value) ~= "string" and type(value) ~= "number" then
            refuse(position, name, "string expected, got " .. type(value))
        elseif meanings[value] == nil then
            refuse(position, name, "invalid option '" .. value .. "'")
        end
        return meanings[value]
    end
end

local switch = one_of({on = true, off = false})
local CHECKS = {
    encode_sparse_array = {switch, between(0, MOST), between(0, MOST)},
    encode_max_depth = {between(1, MOST)},
    decode_max_depth = {between(1, MOST)},
    encode_number_precision = {between(1, 14)},
    encode_keep_buffer = {switch}, -- No buffer is kept either way.
    encode_invalid_numbers = {one_of({on = true, off = false, null = "null"})},
    decode_invalid_numbers = {switch},
}

local function new()
    local is_changed = false
    local library = {null = null, new = new, _NAME = "cjson", _VERSION = "2.1.0"}

    -- Defines the function that changes and returns these values.
    local function setting(name, ...)
        local values, checks = {...}, CHECKS[name]
        library[name] = function(...)
            if select("#", ...) > #checks then
                refuse(#checks + 1, name, "found too many arguments")
            end
            for position, check in ipairs(checks) do
                local given = select(position, ...)
                if given ~= nil then
                    values[position] = check(given, position, name)
                    is_changed = true
                end
            end
            return unpack(values)
        end
        return values
    end

    local sparse, precision = setting("encode_sparse_array", false, 2, 10), setting("encode_number_precision", 14)
    local encoded_depth, decoded_depth = setting("encode_max_depth", 1000), setting("decode_max_depth", 1000)
    local writes_invalid = setting("encode_invalid_numbers", false)
    local reads_invalid = setting("decode_invalid_numbers", true)
    setting("encode_keep_buffer", true)

    function library.encode(...)
        if select("#", ...) ~= 1 then
            refuse(1, "encode", "expected 1 argument")
        elseif not is_changed then -- Each argument to Python takes time.
            return encode(...)
        end
        return encode(..., encoded_depth[1], precision[1], writes_invalid[1], sparse[1], sparse[2], sparse[3])
    end

    function library.decode(...)
        if select("#", ...) ~= 1 then
            refuse(1, "decode", "expected 1 argument")
        end
        return decode(..., decoded_depth[1], reads_invalid[1])
    end

    return library
end

return new()
