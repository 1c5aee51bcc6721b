package httpapi

import (
	"fmt"
	"net/http"

	"neso/internal/access"
	"neso/internal/api/console"
	"neso/internal/infer"
)

// serveConsole answers a path that the console owns. It is tried after every route, and so costs them nothing.
func (x *exchange) serveConsole(path string) error {
	options, header := &x.server.options, &x.http.Response.Header
	switch {
	case options.Console == nil:
		return infer.Errorf(infer.NotFound, "this port has no console; it is on the HTTP port, unless --allow-console is false")
	case !x.http.IsGet() && !x.http.IsHead():
		header.Set("Allow", "GET, HEAD")
		refuse(x.http, http.StatusMethodNotAllowed,
			fmt.Sprintf("method %s is not allowed for %s; use GET", infer.Quote(string(x.http.Method())), infer.Quote(path)))
		return nil
	case x.conn.surplus:
		return options.Limits.RefuseConnection()
	}
	for _, pair := range console.Headers {
		header.Set(pair[0], pair[1])
	}
	reply, err := options.Console.Answer(console.Request{
		Path: path, Query: string(x.http.URI().QueryString()),
		Check: func(action access.Action) *access.Denial {
			if options.Access == nil {
				return nil
			}
			return options.Access.Check(action, &x.http.Request.Header)
		},
	})
	switch {
	case err != nil:
		return err
	case reply.Denial != nil:
		refuse(x.http, deny(header.Set, reply.Denial), reply.Denial.Message)
	case reply.Location != "":
		header.Set("Location", reply.Location)
		x.http.SetStatusCode(http.StatusFound)
	default:
		x.send(reply.ContentType, reply.Body)
	}
	return nil
}
