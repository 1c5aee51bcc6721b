package httpapi

import (
	"strconv"

	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
)

// allJSON is the length of the JSON in a request that does not state one.
const allJSON = -1

func (x *exchange) infer() error {
	r := &x.request
	r.Context, r.Model, r.Version = x.conn.ctx, x.model, x.version
	if err := x.decode(r); err != nil {
		return err
	}
	if err := x.admitDecoded(r); err != nil {
		return err
	}
	transfer, err := x.server.options.SharedMemory.Begin(r, x.decoder.Spans(), &x.hold)
	if err != nil {
		return err
	}
	x.server.lookout.watch(x.conn)
	response, err := x.server.api.Infer(r)
	err = transfer.Finish(&response, err)
	x.conn.noteSequence(r.Sequence.ID != nil && !r.Sequence.End && err == nil)
	if err != nil {
		return err
	}
	if x.decoder.Large(&response) && x.http.Request.Header.IsHTTP11() { // the body may need chunks
		return x.sendOutline(r, response)
	}
	var jsonLength int
	x.reply, jsonLength, err = x.decoder.AppendResponse(x.reply, r, &response)
	response.Release()
	if err != nil {
		return x.aboutModel(err)
	}

	header := &x.http.Response.Header
	contentType, body := jsonType, x.reply
	if jsonLength < len(body) {
		var digits [20]byte
		contentType = binaryType
		header.SetBytesV(codec.HeaderLength, strconv.AppendInt(digits[:0], int64(jsonLength), 10))
	}
	if coding := negotiate(x.http.Request.Header.Peek("Accept-Encoding")); coding != nil {
		x.deflated = coding.compress(x.deflated, body)
		body = x.deflated
		header.SetContentEncoding(coding.name)
	}
	x.send(contentType, body)
	return nil
}

// decode fills r from the request's body.
func (x *exchange) decode(r *infer.Request) error {
	jsonLength, err := x.jsonLength()
	if err != nil {
		return x.aboutModel(err)
	}
	if jsonLength == allJSON && x.streams() {
		if err := x.decodeStream(r); err != nil {
			return x.aboutModel(err)
		}
		return nil
	}
	body, err := x.body(max(jsonLength, 0))
	limit := x.server.options.MaxInputSize
	switch {
	case err != nil:
	case jsonLength == allJSON:
		err = x.decoder.Decode(r, body, nil, limit)
	case jsonLength > len(body):
		err = infer.Invalidf("the header %s says %d bytes of JSON, but the whole body has %d", codec.HeaderLength, jsonLength, len(body))
	case jsonLength > 0:
		err = x.decoder.Decode(r, body[:jsonLength], body[jsonLength:], limit)
	default:
		cfg, lookupErr := x.server.api.ModelConfig(x.model, x.version)
		if lookupErr != nil {
			return lookupErr
		}
		err = x.decoder.DecodeRaw(r, body, cfg)
	}
	if err != nil {
		return x.aboutModel(err)
	}
	return nil
}

// jsonLength returns how much of the body is JSON: allJSON, or 0 for a raw request.
func (x *exchange) jsonLength() (int, error) {
	text := x.http.Request.Header.Peek(codec.HeaderLength)
	if len(text) == 0 {
		return allJSON, nil
	}
	length, err := strconv.Atoi(string(text))
	if err != nil || length < 0 {
		return 0, infer.Invalidf("expected a whole number from 0 for the header %s, got %s", codec.HeaderLength, infer.Quote(string(text)))
	}
	return length, nil
}
