-- Runs the scripts of EVAL requests by Dragonfly's rules: in Lua 5.4, where struct.unpack gives
-- floats, a float is returned as a string, and there is no redis.set_repl.
--
-- Standard input has the requests. Each message on standard output follows one letter: C for a
-- command, whose reply must come next on standard input, and R for the script's reply.

local function read_value()
  local line = assert(io.read("l")):sub(1, -2)
  local kind, rest = line:sub(1, 1), line:sub(2)
  if kind == "+" then return {ok = rest} end
  if kind == "-" then return {err = rest} end
  local number = tonumber(rest)
  if kind == ":" then return number end
  if number < 0 then return false end
  if kind == "$" then return io.read(number + 2):sub(1, -3) end
  local items = {}
  for i = 1, number do items[i] = read_value() end
  return items
end

local function encode(value)
  if math.type(value) == "integer" then return ":" .. value .. "\r\n" end
  if math.type(value) == "float" then return encode(("%.17g"):format(value)) end
  if type(value) == "string" then return "$" .. #value .. "\r\n" .. value .. "\r\n" end
  if type(value) == "boolean" and value then return ":1\r\n" end
  if not value then return "$-1\r\n" end
  if value.err then return "-" .. value.err .. "\r\n" end
  if value.ok then return "+" .. value.ok .. "\r\n" end
  local parts = {"*" .. #value .. "\r\n"}
  for i, item in ipairs(value) do parts[i + 1] = encode(item) end
  return table.concat(parts)
end

local function send(letter, value)
  io.write(letter, encode(value))
  io.flush()
end

unpack = table.unpack
redis, struct = {}, {pack = string.pack}

function struct.unpack(format, bytes)
  local numbers = {string.unpack(format, bytes)}
  for i = 1, #numbers - 1 do numbers[i] = numbers[i] + 0.0 end
  return unpack(numbers)
end

function redis.pcall(...)
  local words = {...}
  for i, word in ipairs(words) do
    if type(word) == "number" then words[i] = ("%.17g"):format(word) end
  end
  send("C", words)
  return read_value()
end

function redis.call(...)
  local reply = redis.pcall(...)
  if type(reply) == "table" and reply.err then error(reply) end
  return reply
end

while io.read(0) do
  local request = read_value()
  local last_key = 3 + tonumber(request[3])
  KEYS, ARGV = {unpack(request, 4, last_key)}, {unpack(request, last_key + 1)}
  local succeeded, result = pcall(assert(load(request[2])))
  if not succeeded and type(result) == "string" then result = {err = "ERR " .. result} end
  send("R", result)
end
