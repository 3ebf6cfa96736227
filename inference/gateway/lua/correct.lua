-- Adds to what projects have spent, unless Redis has lost the counters from which that was worked out.
if redis.call('GET', 'gw:epoch') == ARGV[1] then
  for _, correction in ipairs(cjson.decode(ARGV[2])) do
    redis.call('HINCRBY', unpack(correction))
    redis.call('EXPIRE', correction[1], 9 * 86400)
  end
end
