-- Makes wrk post its argument as JSON, and end its output with a summary in JSON.

function init(args)
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  wrk.body = args[1]
end

function done(summary)
  local e = summary.errors
  print(string.format('{"requests": %.0f, "microseconds": %.0f, "errors": %.0f}',
    summary.requests, summary.duration, e.connect + e.read + e.write + e.status + e.timeout))
end
