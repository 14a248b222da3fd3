-- wrk's script. Sends the requests of a file in a cycle, and prints the results as JSON.
--# selene: allow(unused_variable, unscoped_variables)
local requests, index, serial = {}, 0, 0

function init(args)
  for request in io.open(args[1], "rb"):read("*a"):gmatch("%Z+") do
    requests[#requests + 1] = request
  end
  serial = tonumber(args[2])
end

function request()
  index, serial = index % #requests + 1, serial + 1
  return (requests[index]:gsub("{n}", string.format("%.0f", serial)))
end

function done(summary, latency)
  local errors = summary.errors
  print(
    string.format(
      '{"requests":%d,"microseconds":%d,"p50":%d,"p99":%d,"errors":%d}',
      summary.requests,
      summary.duration,
      latency:percentile(50),
      latency:percentile(99),
      errors.connect + errors.read + errors.write + errors.timeout + errors.status
    )
  )
end
