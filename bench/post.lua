-- Makes wrk post its first argument as JSON, and end its output with a summary in JSON.
-- Any further arguments are paths to post to in turn.

function init(args)
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  wrk.body = args[1]

  -- wrk calls into Lua for each request once this function exists, so one path goes without.
  if #args > 1 then
    local requests, turn = {}, 0
    for i = 2, #args do
      requests[i - 1] = wrk.format(nil, args[i])
    end
    function request()
      turn = turn % #requests + 1
      return requests[turn]
    end
  end
end

function done(summary)
  local e = summary.errors
  print(string.format('{"requests": %.0f, "microseconds": %.0f, "errors": %.0f}',
    summary.requests, summary.duration, e.connect + e.read + e.write + e.status + e.timeout))
end
