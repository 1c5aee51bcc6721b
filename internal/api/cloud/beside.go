package cloud

// AzureML adds /score to the HTTP port. Azure's probes go to any path that a deployment names.
type AzureML struct{ Target }

// BinaryType implements Platform.
func (AzureML) BinaryType() (string, bool) { return "", false }

// Route implements Platform.
func (a AzureML) Route(r Request) Call {
	if r.Path == "/score" {
		return a.call(r, "")
	}
	return Call{}
}

// OCI adds /predict and /health to the HTTP port, for OCI Data Science.
type OCI struct{ Target }

// BinaryType implements Platform.
func (OCI) BinaryType() (string, bool) { return "", false }

// Route implements Platform. It reads the headers by which OCI's own mapping for Triton
// picks a model, so that a client works with that mapping and without.
func (o OCI) Route(r Request) Call {
	switch {
	case r.Path == "/predict":
		if name := r.Headers.Peek("model_name"); len(name) > 0 {
			o.Model = string(name)
		}
		return o.call(r, string(r.Headers.Peek("model_version")))
	case r.Path != "/health":
		return Call{}
	case r.reads():
		return Call{Path: readyPath}
	default:
		return wrongMethod(r, "GET, HEAD")
	}
}
