package httpapi

import _ "embed"

// description is sent from the binary's own pages, so it costs nothing until it is asked for.
// It is edited by hand, and tests hold it to the routes and to real replies.
//
//go:embed openapi.json
var description []byte

func (x *exchange) describe() error {
	x.send(jsonType, description)
	return nil
}
