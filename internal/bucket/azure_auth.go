package bucket

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"neso/internal/infer"
)

// azureCredentials is an entry of Triton's file.
type azureCredentials struct {
	Account  string `json:"account_str"`
	Key      string `json:"account_key"`
	AuthType string `json:"auth_type"`
	ClientID string `json:"client_id"`
}

// azureAuthorizer returns nil if there are no credentials.
func azureAuthorizer(location, account string) (func(*http.Request) error, error) {
	var entry azureCredentials
	found, err := credentialsFor(location, &entry)
	if err != nil {
		return nil, err
	}
	var sas string
	if !found {
		entry = azureCredentials{os.Getenv("AZURE_STORAGE_ACCOUNT"), os.Getenv("AZURE_STORAGE_KEY"), os.Getenv("AZURE_STORAGE_AUTH_TYPE"), os.Getenv("AZURE_STORAGE_CLIENT_ID")}
		sas = os.Getenv("AZURE_STORAGE_SAS_TOKEN")
	}
	switch strings.ToLower(entry.AuthType) {
	case "managed_identity":
		var options azidentity.ManagedIdentityCredentialOptions
		if entry.ClientID != "" {
			options.ID = azidentity.ClientID(entry.ClientID)
		}
		return withToken(azidentity.NewManagedIdentityCredential(&options))
	case "default":
		return withToken(azidentity.NewDefaultAzureCredential(nil))
	case "", "key":
	default:
		return nil, fmt.Errorf("the Azure auth type is %s; expected key, managed_identity or default", infer.Quote(entry.AuthType))
	}
	switch {
	case entry.Key != "":
		return withSharedKey(cmp.Or(entry.Account, account), entry.Key)
	case sas != "":
		return withSAS(strings.TrimPrefix(sas, "?"))
	default:
		return nil, nil
	}
}

func withToken(credential azcore.TokenCredential, err error) (func(*http.Request) error, error) {
	return func(r *http.Request) error {
		token, err := credential.GetToken(r.Context(), policy.TokenRequestOptions{Scopes: []string{"https://storage.azure.com/.default"}})
		if refused, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok && refused.RawResponse != nil {
			return &statusError{status: refused.RawResponse.StatusCode, code: tokenRequest}
		}
		r.Header.Set("Authorization", "Bearer "+token.Token)
		return err
	}, err
}

func withSAS(token string) (func(*http.Request) error, error) {
	query, err := url.ParseQuery(token)
	if err != nil || !query.Has("sig") {
		return nil, errors.New("AZURE_STORAGE_SAS_TOKEN is not a shared access signature, which has the form sv=...&sig=SIGNATURE")
	}
	return func(r *http.Request) error {
		r.URL.RawQuery = strings.TrimPrefix(r.URL.RawQuery+"&"+query.Encode(), "&")
		return nil
	}, nil
}

// signedHeaders are the standard ones in a Shared Key signature, in its order.
var signedHeaders = []string{
	"Content-Encoding", "Content-Language", "Content-Length", "Content-MD5", "Content-Type", "Date",
	"If-Modified-Since", "If-Match", "If-None-Match", "If-Unmodified-Since", "Range",
}

func withSharedKey(account, encodedKey string) (func(*http.Request) error, error) {
	key, err := base64.StdEncoding.DecodeString(encodedKey)
	if err != nil {
		return nil, errors.New("the Azure storage key is not base64; copy it from the account's access keys")
	}
	return func(r *http.Request) error {
		lines := []string{r.Method}
		for _, name := range signedHeaders {
			lines = append(lines, r.Header.Get(name))
		}
		for _, name := range slices.Sorted(maps.Keys(r.Header)) {
			if strings.HasPrefix(name, "X-Ms-") {
				lines = append(lines, strings.ToLower(name)+":"+r.Header.Get(name))
			}
		}
		lines = append(lines, "/"+account+r.URL.EscapedPath())
		query := r.URL.Query()
		for _, name := range slices.Sorted(maps.Keys(query)) {
			lines = append(lines, name+":"+query.Get(name))
		}
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(strings.Join(lines, "\n")))
		r.Header.Set("Authorization", "SharedKey "+account+":"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
		return nil
	}, nil
}
