package httpapi

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/url"

	"neso/internal/infer"
	"neso/internal/shm"
)

// regionName is the REGION in the path of a shared-memory route, or "" if it has none.
func (x *exchange) regionName() (string, error) {
	_, rest, _ := bytes.Cut(x.http.URI().PathOriginal(), []byte("/region/"))
	segment, _, _ := bytes.Cut(rest, []byte("/"))
	name, err := url.PathUnescape(string(segment))
	if err != nil {
		return "", infer.Invalidf("region name %s: %w; write a percent sign as %%25", infer.Quote(string(segment)), err)
	}
	return name, nil
}

// onRegion makes a handler of a function that is about the region in the path.
func onRegion(serve func(x *exchange, regions *shm.Registry, name string) error) handler {
	return func(x *exchange) error {
		name, err := x.regionName()
		if err != nil {
			return err
		}
		return serve(x, x.server.options.SharedMemory, name)
	}
}

type regionEntry struct {
	Name     string  `json:"name"`
	Key      string  `json:"key,omitempty"`
	Offset   *uint64 `json:"offset,omitempty"`
	DeviceID *int    `json:"device_id,omitempty"`
	ByteSize uint64  `json:"byte_size"`
}

func regionStatus(kind shm.Kind) handler {
	return onRegion(func(x *exchange, regions *shm.Registry, name string) error {
		infos, err := regions.Status(kind, name)
		if err != nil {
			return err
		}
		entries := make([]regionEntry, len(infos))
		for i, info := range infos {
			entries[i] = regionEntry{Name: info.Name, Key: info.Key, ByteSize: info.Size}
			if kind == shm.System {
				entries[i].Offset = &info.Offset
			} else {
				entries[i].DeviceID = &info.Device
			}
		}
		if x.reply, err = json.Marshal(entries); err != nil {
			return err
		}
		x.send(jsonType, x.reply)
		return nil
	})
}

func unregisterRegion(kind shm.Kind) handler {
	return onRegion(func(_ *exchange, regions *shm.Registry, name string) error {
		return regions.Unregister(kind, name)
	})
}

func registerSystemRegion(x *exchange, regions *shm.Registry, name string) error {
	var request struct {
		Key      string `json:"key"`
		Offset   uint64 `json:"offset"`
		ByteSize uint64 `json:"byte_size"`
	}
	if err := x.readJSON(&request, `{"key":"/input","offset":0,"byte_size":64}`); err != nil {
		return err
	}
	return regions.RegisterSystem(name, request.Key, request.Offset, request.ByteSize)
}

func registerCUDARegion(x *exchange, regions *shm.Registry, name string) error {
	var request struct {
		Handle struct {
			Base64 string `json:"b64"`
		} `json:"raw_handle"`
		DeviceID int64  `json:"device_id"`
		ByteSize uint64 `json:"byte_size"`
	}
	if err := x.readJSON(&request, `{"raw_handle":{"b64":"..."},"device_id":0,"byte_size":64}`); err != nil {
		return err
	}
	handle, err := base64.StdEncoding.DecodeString(request.Handle.Base64)
	if err != nil {
		return infer.Invalidf("expected base64 for raw_handle.b64: %w", err)
	}
	return regions.RegisterCUDA(name, handle, request.DeviceID, request.ByteSize)
}
