package bucket

import (
	"strings"
	"testing"
)

var urls = map[string]Location{
	"s3://b":                                 {Scheme: S3, Bucket: "b"},
	"s3://my.bucket//a/b c/":                 {Scheme: S3, Bucket: "my.bucket", Prefix: "a/b c/"},
	"s3://host:9000/b/m":                     {Scheme: S3, Endpoint: "http://host:9000", Bucket: "b", Prefix: "m/"},
	"s3://http://host/b":                     {Scheme: S3, Endpoint: "http://host", Bucket: "b"},
	"s3://https://host:443/b/m":              {Scheme: S3, Endpoint: "https://host:443", Bucket: "b", Prefix: "m/"},
	"s3://[::1]:9000/b":                      {Scheme: S3, Endpoint: "http://[::1]:9000", Bucket: "b"},
	"gs://b/100%/a@b":                        {Scheme: GCS, Bucket: "b", Prefix: "100%/a@b/"},
	"as://account/c/m":                       {Scheme: Azure, Account: "account", Bucket: "c", Prefix: "m/"},
	"as://account.blob.core.windows.net/c/m": {Scheme: Azure, Account: "account.blob.core.windows.net", Bucket: "c", Prefix: "m/"},
}

func TestParse(t *testing.T) {
	for url, want := range urls {
		if got, err := Parse(url); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", url, got, err)
		}
	}
	for url, want := range map[string]string{
		"https://SECRET/b":               "s3://, gs:// or as://",
		"s3://":                          "s3://BUCKET/PATH",
		"s3://host:9000":                 "s3://BUCKET/PATH",
		"s3://id:SECRET@host:9000/b":     "takes no password",
		"s3://id:SEC/SECRET@host:9000/b": "s3://BUCKET/PATH",
		"gs://b/../SECRET":               "gs://BUCKET/PATH",
		"gs://https://host/b":            "gs://BUCKET/PATH",
		"as://account":                   "as://ACCOUNT/CONTAINER/PATH",
		"as://account/c?sig=SECRET":      "takes no password or query",
	} {
		if _, err := Parse(url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for url := range urls {
		f.Add(url)
	}
	f.Fuzz(func(t *testing.T, url string) {
		if location, err := Parse(url); err == nil {
			if again, err := Parse(location.String()); err != nil || again != location {
				t.Errorf("%q is %+v, but its shortest form is %+v, %v", url, location, again, err)
			}
		}
	})
}
