package client

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"
)

// A ModelState is a row of the repository's index. A model that was never loaded has only a name.
type ModelState struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// State is READY, LOADING, UNLOADING or UNAVAILABLE.
	State string `json:"state"`
	// Reason says why it is not ready.
	Reason string `json:"reason"`
}

// Models lists the versions of all models in the server's repositories, loaded or not.
func (c *Client) Models(ctx context.Context) ([]ModelState, error) {
	rows, err := ask[[]ModelState](ctx, c.transport, query{path: "/v2/repository/index", body: map[string]any{}, method: "RepositoryIndex"})
	if err != nil {
		return nil, err
	}
	return *rows, nil
}

// LoadOptions replace what the repository has, until the next load.
type LoadOptions struct {
	// Config stands for config.pbtxt.
	Config json.RawMessage
	// Files stand for the model's whole folder, by paths such as "1/model.onnx". They need a Config.
	Files map[string][]byte
}

// Load loads or reloads a model, and returns once it serves. The options may be nil.
func (c *Client) Load(ctx context.Context, model string, options *LoadOptions) error {
	parameters := map[string]any{}
	if options != nil {
		if len(options.Config) > 0 {
			parameters["config"] = string(options.Config)
		}
		for name, content := range options.Files {
			if content == nil {
				content = []byte{} // which is not null in JSON
			}
			parameters["file:"+name] = content
		}
	}
	return c.control(ctx, "RepositoryModelLoad", model, "load", parameters)
}

// UnloadOptions say what else to unload.
type UnloadOptions struct {
	// Dependents are the models that were loaded only for this one, as an ensemble's steps are.
	Dependents bool
}

// Unload has the server unload a model, which may go on after it returns. The options may be nil.
func (c *Client) Unload(ctx context.Context, model string, options *UnloadOptions) error {
	return c.control(ctx, "RepositoryModelUnload", model, "unload", map[string]any{"unload_dependents": options != nil && options.Dependents})
}

func controlPath(model, action string) string {
	return "/v2/repository/models/" + url.PathEscape(model) + "/" + action
}

func (c *Client) control(ctx context.Context, method, model, action string, parameters map[string]any) error {
	if err := checkModel(model); err != nil {
		return err
	}
	typed := map[string]any{}
	for key, value := range parameters {
		field := "bytes_param"
		switch value.(type) {
		case string:
			field = "string_param"
		case bool:
			field = "bool_param"
		}
		typed[key] = map[string]any{field: value}
	}
	_, err := c.transport.ask(ctx, query{
		path: controlPath(model, action), body: map[string]any{"parameters": parameters},
		method: method, fields: map[string]any{"model_name": model, "parameters": typed},
	})
	return about(model, err)
}

// PushOptions go with a new version.
type PushOptions struct {
	// Version is its number, or empty for one above the highest.
	Version string
	// ModelFiles go in the model's own folder, as config.pbtxt and labels do.
	ModelFiles fs.FS
}

// Push streams files into the repository as a new version of a model, and returns its number once
// it serves. It needs Neso, over HTTP. The options may be nil.
func (c *Client) Push(ctx context.Context, model string, files fs.FS, options *PushOptions) (version string, err error) {
	var o PushOptions
	if options != nil {
		o = *options
	}
	if files == nil {
		return "", about(model, failure(ErrInvalid, "there are no files to push"))
	}
	action := "push"
	if o.Version != "" {
		action += "?version=" + url.QueryEscape(o.Version)
	}
	body, pipe := io.Pipe()
	written := make(chan error, 1)
	go func() {
		archive := tar.NewWriter(pipe)
		err := addFolder(archive, "model", o.ModelFiles)
		if err == nil {
			err = addFolder(archive, "version", files)
		}
		if err == nil {
			err = archive.Close()
		}
		pipe.CloseWithError(err)
		written <- err
	}()
	version, err = c.changeVersion(ctx, model, action, body)
	body.Close()
	if cause := <-written; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return "", &Error{Kind: ErrInvalid, Model: model, Message: "reading the files to push: " + cause.Error(), cause: cause}
	}
	return version, err
}

// addFolder follows links to files, as a server takes none.
func addFolder(archive *tar.Writer, folder string, files fs.FS) error {
	if files == nil {
		return nil
	}
	return fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := fs.Stat(files, name)
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%q is not a plain file", name)
		}
		file, err := files.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := archive.WriteHeader(&tar.Header{Name: path.Join(folder, name), Size: info.Size(), Mode: int64(info.Mode().Perm() | 0o644)}); err != nil {
			return err
		}
		_, err = io.Copy(archive, file)
		return err
	})
}

// Rollback serves an earlier version of a model, or if to is empty the one before that which
// serves, and returns its number. It needs Neso, over HTTP.
func (c *Client) Rollback(ctx context.Context, model, to string) (version string, err error) {
	body := "{}"
	if to != "" {
		body = `{"version":` + string(appendQuoted(nil, to)) + "}"
	}
	return c.changeVersion(ctx, model, "rollback", strings.NewReader(body))
}

func (c *Client) changeVersion(ctx context.Context, model, action string, body io.Reader) (string, error) {
	if err := checkModel(model); err != nil {
		return "", err
	}
	t, ok := c.transport.(*httpTransport)
	if !ok {
		return "", about(model, failure(ErrUnsupported, "gRPC has no push or rollback; use the server's HTTP address"))
	}
	text, err := t.fetch(ctx, http.MethodPost, controlPath(model, action), body, nil)
	if err != nil {
		return "", about(model, err)
	}
	var now ModelState
	if err := json.Unmarshal(text, &now); err != nil {
		return "", about(model, malformed(err))
	}
	return now.Version, nil
}
