package httpapi

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"

	"neso/internal/infer"
)

func (x *exchange) push() error {
	version, err := x.pushedVersion()
	if err != nil {
		return x.aboutModel(err)
	}
	if version, err = x.server.api.Push(x.conn.ctx, x.model, version, upload{x}); err != nil {
		return err
	}
	return x.sendVersion(version)
}

// pushedVersion checks all of a push but its body.
func (x *exchange) pushedVersion() (version int64, err error) {
	if coding := x.http.Request.Header.ContentEncoding(); len(coding) > 0 && !named(coding, "identity") {
		return 0, infer.Errorf(infer.Unsupported, "expected a plain tar archive, got Content-Encoding %s", infer.Quote(string(coding)))
	}
	version = infer.Latest
	for key, value := range x.http.QueryArgs().All() {
		if string(key) != "version" || len(value) == 0 || version != infer.Latest {
			return 0, infer.Invalidf("expected no query, or ?version=N, got %s", infer.Quote(string(x.http.URI().QueryString())))
		}
		if version, err = infer.ParseVersion(string(value)); err != nil {
			return 0, err
		}
	}
	return version, nil
}

// An upload is a body that is read as it arrives, with no limit. Only the time
// inside Read is the client's: between reads the server writes, or loads.
type upload struct{ x *exchange }

func (u upload) Read(p []byte) (int, error) {
	stream := u.x.http.RequestBodyStream()
	if stream == nil {
		stream = http.NoBody
	}
	u.x.conn.enter(receiving)
	defer u.x.server.lookout.watch(u.x.conn)
	n, err := stream.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = u.x.unreadable(err)
	}
	return n, err
}

func (x *exchange) rollback() error {
	version, err := x.rollbackVersion()
	if err != nil {
		return x.aboutModel(err)
	}
	x.server.lookout.watch(x.conn)
	if version, err = x.server.api.Rollback(x.conn.ctx, x.model, version); err != nil {
		return err
	}
	return x.sendVersion(version)
}

// rollbackVersion skips nothing: a misplaced version would roll back to another.
func (x *exchange) rollbackVersion() (int64, error) {
	const example = `{"version":3}`
	if query := x.http.URI().QueryString(); len(query) > 0 {
		return 0, infer.Invalidf("expected a body such as %s, got the query %s", example, infer.Quote(string(query)))
	}
	var request map[string]json.Number
	if err := x.readJSON(&request, example); err != nil {
		return 0, err
	}
	for key := range request {
		if key != "version" {
			return 0, infer.Invalidf("expected a body such as %s, got the key %s", example, infer.Quote(key))
		}
	}
	return infer.ParseVersion(request["version"].String())
}

// sendVersion gives the version as a string, as the rest of the protocol does.
func (x *exchange) sendVersion(version int64) (err error) {
	if x.reply, err = json.Marshal(indexEntry{Name: x.model, Version: strconv.FormatInt(version, 10)}); err != nil {
		return err
	}
	x.send(jsonType, x.reply)
	return nil
}
