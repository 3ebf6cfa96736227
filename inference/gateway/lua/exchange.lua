-- Settles the requests that have ended, then takes holds for new ones: all of one turn of a gateway's loop.
-- claims.py lays out the arguments and the answers. Amounts are thousandths of a unit.
local epoch, gateway = ARGV[1], ARGV[2]
if epoch ~= '' and redis.call('GET', 'gw:epoch') ~= epoch then
  return false
end

local GRANTED, BUSY, HELD, DAY_SPENT, WEEK_SPENT, TOO_MANY_REQUESTS, TOO_MANY_TOKENS = 0, 1, 2, 3, 4, 5, 6
local MINUTE, TURN_LAPSES, CHAT_SECONDS, SPENT_SECONDS = 60e6, 300e3, 900, 9 * 86400
local LEAST_SHARE = 1024
local holds = 'gw:holds:' .. gateway
local floor, min, max, format = math.floor, math.min, math.max, string.format

-- Each counter is read once and written once, however many of the batch's requests touch it.
local counters = {}
local function counter(key, field)
  local hash = counters[key]
  if not hash then
    hash = {}
    counters[key] = hash
  end
  local found = hash[field]
  if not found then
    local value = tonumber(redis.call('HGET', key, field)) or 0
    found = {value, value}
    hash[field] = found
  end
  return found
end

local windows = {}
local function spent(project, day)
  local keys = windows[day]
  if not keys then
    keys = {'gw:spent:day:' .. day, 'gw:spent:week:' .. floor((day + 3) / 7)}
    windows[day] = keys
  end
  return counter(keys[1], project), counter(keys[2], project)
end

local clock
local function now()
  if not clock then
    local time = redis.call('TIME')
    clock = time[1] * 1e6 + time[2]
  end
  return clock
end

-- A rate limit is the time at which its allowance will be whole again.
local function allowance(field, limit)
  local whole_at = counter('gw:rates', field)
  whole_at[1] = max(whole_at[1], now())
  return whole_at, floor(limit * (1 - (whole_at[1] - now()) / MINUTE) + 1e-3)
end

local function wait_for_one(whole_at, limit)
  return math.ceil((whole_at[1] - now() - MINUTE + MINUTE / limit) / 1000)
end

-- Gateways take turns at a full endpoint, or the one that frees a slot would always fill it again.
local turns = {}
local function turn_at(endpoint)
  local turn = turns[endpoint]
  if not turn then
    turn = {others = {}}
    local entries = redis.call('HGETALL', 'gw:turns:' .. endpoint)
    for i = 1, #entries, 2 do
      local since, seen = entries[i + 1]:match('(%d+) (%d+)')
      if now() - seen > TURN_LAPSES then
        redis.call('HDEL', 'gw:turns:' .. endpoint, entries[i])
      elseif entries[i] == gateway then
        turn.since, turn.stored = tonumber(since), true
      else
        table.insert(turn.others, tonumber(since))
      end
    end
    turns[endpoint] = turn
  end
  return turn
end

-- It gives back what the stored hold says, so a batch that is sent twice can't give back what wasn't taken.
local function settle(id, project, day, cost, key, tokens, per_minute)
  local stored = redis.call('HGET', holds, id)
  if not stored then
    return
  end
  redis.call('HDEL', holds, id)
  local amount, replica = stored:match('(%d+) (%S+)')
  local held, load = counter('gw:held', project), counter('gw:load', replica)
  local today, this_week = spent(project, day)
  held[1], load[1], today[1], this_week[1] = held[1] - amount, load[1] - 1, today[1] + cost, this_week[1] + cost
  if per_minute > 0 then
    local whole_at = allowance('t' .. key, per_minute)
    whole_at[1] = floor(whole_at[1] + tokens * MINUTE / per_minute)
  end
end

-- The index of the replica to use, and how many free slots are this gateway's to take.
local function choose(endpoint, choices, chat, continues)
  local best, lightest, free = nil, 1, 0
  local home = continues and #choices > 2 and redis.call('GET', 'gw:chat:' .. chat)
  for i = 1, #choices, 2 do
    local load, limit = counter('gw:load', choices[i])[1], choices[i + 1]
    if load < limit then
      local weight = choices[i] == home and -1 or load / limit
      free = free + limit - load
      if weight < lightest then
        best, lightest = i, weight
      end
    end
  end
  local turn = turn_at(endpoint)
  for _, since in ipairs(turn.others) do
    if not turn.since or since < turn.since then
      free = free - 1
    end
  end
  if free > 0 then
    turn.since = nil
    return best, free
  end
  turn.since = turn.since or now()
end

local taken = {}

-- Returns the verdict, the replica or a wait in ms, output tokens, free slots, and what is left of the
-- budget, of the key's requests and of its tokens.
local function hold(id, project, day, day_cap, week_cap, fixed, each, least, most, endpoint, choices, chat,
                    continues, note, key, request_limit, token_limit, input)
  local requests_at, requests_left, tokens_at, tokens_left = nil, -1, nil, -1
  if request_limit > 0 then
    requests_at, requests_left = allowance('r' .. key, request_limit)
  end
  if token_limit > 0 then
    tokens_at, tokens_left = allowance('t' .. key, token_limit)
    tokens_left = max(tokens_left, 0)
  end
  if requests_at and requests_left < 1 then
    return {TOO_MANY_REQUESTS, wait_for_one(requests_at, request_limit), 0, 0, -1, 0, tokens_left}
  elseif tokens_at and tokens_left < 1 then
    return {TOO_MANY_TOKENS, wait_for_one(tokens_at, token_limit), 0, 0, -1, requests_left, 0}
  end

  local left, tokens, held = -1, most, counter('gw:held', project)
  if day_cap >= 0 or week_cap >= 0 then
    local today, this_week = spent(project, day)
    local of_day = day_cap >= 0 and max(0, day_cap - today[1]) or math.huge
    local of_week = week_cap >= 0 and max(0, week_cap - this_week[1]) or math.huge
    local needed = fixed + each * least
    left = min(of_day, of_week)
    if needed > left then
      return {needed > of_week and WEEK_SPENT or DAY_SPENT, 0, 0, 0, left, requests_left, tokens_left}
    elseif each > 0 then
      -- A request with no limit of its own leaves most of the budget to the project's others.
      local share = max(least, LEAST_SHARE, floor((left - held[1] - fixed) / each / 4))
      tokens = min(most, share, floor((left - fixed) / each))
    end
  end

  if requests_at then
    requests_at[1], requests_left = floor(requests_at[1] + MINUTE / request_limit), requests_left - 1
  end
  if tokens_at then
    tokens_at[1], tokens_left = floor(tokens_at[1] + input * MINUTE / token_limit), max(0, tokens_left - input)
  end
  -- With no cap nothing is held, so every sum stays within a cap, and exact. A restored hold has no endpoint.
  local amount = (left >= 0 or endpoint == '') and fixed + each * tokens or 0
  if left >= 0 and amount > 0 and amount + held[1] > left then
    return {HELD, 0, 0, 0, left, requests_left, tokens_left}
  end
  local index, free
  if #choices > 0 then
    index, free = choose(endpoint, choices, chat, continues)
  end
  if not index then
    return {BUSY, 0, 0, 0, left, requests_left, tokens_left}
  end
  local replica = choices[index]
  local load = counter('gw:load', replica)
  held[1], load[1] = held[1] + amount, load[1] + 1
  table.insert(taken, id)
  table.insert(taken, format('%d %s %s', amount, replica, note))
  if chat ~= '' then
    redis.call('SET', 'gw:chat:' .. chat, replica, 'EX', CHAT_SECONDS)
  end
  return {GRANTED, (index - 1) / 2, tokens, free - 1, left, requests_left, tokens_left}
end

-- First, because Redis refuses a script that is short of memory only at its first write.
local answers = {ARGV[4] ~= '[]' and redis.call('XADD', 'gw:usage', '*', 'records', ARGV[4]) or ''}
for _, release in ipairs(cjson.decode(ARGV[3])) do
  settle(unpack(release))
end
for i, claim in ipairs(cjson.decode(ARGV[5])) do
  answers[i + 1] = hold(unpack(claim))
end

for first = 1, #taken, 1000 do
  redis.call('HSET', holds, unpack(taken, first, min(first + 999, #taken)))
end
for key, hash in pairs(counters) do
  for field, values in pairs(hash) do
    if values[1] == 0 and values[2] ~= 0 then
      redis.call('HDEL', key, field)
    elseif values[1] ~= values[2] then
      redis.call('HSET', key, field, format('%d', values[1]))
      if values[2] == 0 and key:sub(1, 9) == 'gw:spent:' then
        redis.call('EXPIRE', key, SPENT_SECONDS)
      end
    end
  end
end
for endpoint, turn in pairs(turns) do
  if turn.since then
    redis.call('HSET', 'gw:turns:' .. endpoint, gateway, format('%d %d', turn.since, now()))
  elseif turn.stored then
    redis.call('HDEL', 'gw:turns:' .. endpoint, gateway)
  end
end
return answers
