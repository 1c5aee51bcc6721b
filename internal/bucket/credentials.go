package bucket

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"neso/internal/infer"
)

// credentialsVariable names Triton's file of credentials by URL prefix.
const credentialsVariable = "TRITON_CLOUD_CREDENTIAL_PATH"

// SecretVariables lists those that hold or lead to a scheme's secrets. Open has no
// further need of them once it returns.
func SecretVariables(scheme string) []string {
	return append(map[string][]string{
		S3:    {"AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY", "AWS_SESSION_TOKEN"},
		GCS:   {"GOOGLE_APPLICATION_CREDENTIALS"},
		Azure: {"AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN", "AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PASSWORD"},
	}[scheme], credentialsVariable)
}

// credentialsFor decodes into entry the file's entry with the longest prefix of url,
// and reports whether there is one. No error quotes the file's values.
func credentialsFor(url string, entry any) (found bool, err error) {
	path := os.Getenv(credentialsVariable)
	if path == "" {
		return false, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return false, fmt.Errorf("%s: %w", credentialsVariable, err)
	}
	var file map[string]map[string]json.RawMessage
	if err := json.Unmarshal(data, &file); err != nil {
		return false, fmt.Errorf(`%s: %s %s; expected {"s3": {"URL PREFIX": {...}}, "gs": {...}, "as": {...}}`, credentialsVariable, infer.Quote(path), whyNotJSON(err))
	}
	for scheme := range file {
		if forms[scheme] == "" {
			return false, fmt.Errorf("%s: %s has the section %s; the sections are s3, gs and as", credentialsVariable, infer.Quote(path), infer.Quote(scheme))
		}
	}
	scheme, _, _ := strings.Cut(url, "://")
	var longest string
	for prefix := range file[scheme] {
		if strings.HasPrefix(url+"/", prefix) && len(prefix) >= len(longest) {
			longest, found = prefix, true
		}
	}
	if !found {
		return false, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(file[scheme][longest]))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(entry); err != nil {
		return false, fmt.Errorf("%s: in %s, the entry %s of %s %s", credentialsVariable, infer.Quote(path), infer.Quote(longest), scheme, whyNotJSON(err))
	}
	return true, nil
}

func whyNotJSON(err error) string {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Sprintf("is not JSON at byte %d", syntax.Offset)
	}
	if field, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return "has the unknown field " + field
	}
	return "has a value of the wrong type"
}
