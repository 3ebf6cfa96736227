-- Takes a lease. A Redis that has restarted or been wiped begins a new epoch, and opens only after a
-- pause in which every gateway can put back what it knows. Returns the epoch, and what is left of the pause.
local gateway, server, fresh, lease_seconds, pause_ms = unpack(ARGV)
local epoch = redis.call('GET', 'gw:epoch')
if not epoch or epoch:sub(1, #server) ~= server then
  epoch = server .. fresh
  redis.call('SET', 'gw:epoch', epoch)
  redis.call('SET', 'gw:opening', 1, 'PX', pause_ms)
end
redis.call('ZADD', 'gw:gateways', redis.call('TIME')[1] + lease_seconds, gateway)
return {epoch, math.max(0, redis.call('PTTL', 'gw:opening'))}
