-- Calls, sorting, strings and floats. The recipe defines `seed` above this, and a benchmark perhaps `size`.
local size = size or 10000
local function fib(n)
  if n < 2 then return n end
  return fib(n - 1) + fib(n - 2)
end
print("fib", fib(14 + size // 1000))

local numbers, state = {}, seed
for i = 1, size do
  state = (state * 1103515245 + 12345) % 2147483648
  numbers[i] = state
end
table.sort(numbers)
print("sort", numbers[1], numbers[size // 2], numbers[#numbers])

local parts = {}
for i = 1, size // 5 do parts[i] = string.format("%x:%s", numbers[i], ("ab"):rep(i % 4)) end
local text, count = table.concat(parts, " "):gsub("%d+", function(digits) return #digits end)
print("gsub", #text, count)

local sum = 0.0
for i = 1, 2 * size do sum = sum + math.sin(i * seed) / math.sqrt(i) end
print(string.format("%.12f", sum))
