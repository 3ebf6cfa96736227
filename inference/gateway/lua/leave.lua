-- Forgets a gateway that holds nothing. If it is alive after all, its next beat tells it to join again.
local gateway = ARGV[1]
if redis.call('EXISTS', 'gw:holds:' .. gateway) == 0 then
  redis.call('ZREM', 'gw:gateways', gateway)
  redis.call('DEL', 'gw:report:' .. gateway, 'gw:progress:' .. gateway)
end
