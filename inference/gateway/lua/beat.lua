-- Renews a lease, and leaves word for the autoscaler and for whoever clears up after this gateway.
-- Returns the versions of keys and routes, how far the ledger has the stream, and how many leases have ended.
local epoch, gateway, lease_seconds, report, used, progress = unpack(ARGV)
if redis.call('GET', 'gw:epoch') ~= epoch or not redis.call('ZSCORE', 'gw:gateways', gateway) then
  return false
end
local now = redis.call('TIME')[1]
if report ~= '' then
  redis.call('ZADD', 'gw:gateways', now + lease_seconds, gateway)
  redis.call('SET', 'gw:report:' .. gateway, report, 'EX', 3)
  for endpoint, at in pairs(cjson.decode(used)) do
    redis.call('HSET', 'gw:used', endpoint, at)
  end
  redis.call('SET', 'gw:progress:' .. gateway, progress, 'EX', 7 * 86400)
end
local versions = redis.call('HMGET', 'gw:versions', 'keys', 'routes')
local lapsed = redis.call('ZCOUNT', 'gw:gateways', '-inf', now)
return {versions[1] or '', versions[2] or '', redis.call('GET', 'gw:drained') or '0-0', lapsed}
