package bucket

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"gocloud.dev/blob"
	"gocloud.dev/blob/s3blob"

	"neso/internal/infer"
	"neso/internal/lazy"
)

// searchAgainAfter spaces out the searches for credentials, which take seconds to find none.
const searchAgainAfter = time.Minute

// s3Credentials is an entry of Triton's file.
type s3Credentials struct {
	KeyID   string `json:"key_id"`
	Secret  string `json:"secret_key"`
	Token   string `json:"session_token"`
	Region  string `json:"region"`
	Profile string `json:"profile"`
}

type s3Service struct {
	bucket      string
	region      string
	credentials aws.CredentialsProvider
	// head is one method of the client. Holding the client itself would link all of them.
	head func(context.Context, *s3.HeadObjectInput, ...func(*s3.Options)) (*s3.HeadObjectOutput, error)
	// retry is the bucket's.
	retry func(context.Context, func(context.Context, func()) error) error

	mu       sync.Mutex
	found    bool // credentials, ever
	searched time.Time
	whyNone  error
}

func (b *Bucket) openS3(ctx context.Context, url string) error {
	var entry s3Credentials
	if _, err := credentialsFor(url, &entry); err != nil {
		return err
	}
	options := []func(*config.LoadOptions) error{
		config.WithRegion(entry.Region), config.WithSharedConfigProfile(entry.Profile), config.WithLogger(logging.Nop{}),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(tune)),
	}
	switch {
	case (entry.KeyID == "") != (entry.Secret == ""):
		return fmt.Errorf("%s: its entry needs both key_id and secret_key, or neither", credentialsVariable)
	case entry.KeyID != "":
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(entry.KeyID, entry.Secret, entry.Token)))
	}
	cfg, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return err
	}
	cfg.Region = cmp.Or(cfg.Region, "us-east-1")
	client := s3.NewFromConfig(cfg, func(o *s3.Options) {
		if b.Server = cmp.Or(b.Endpoint, aws.ToString(o.BaseEndpoint)); b.Server != "" {
			o.BaseEndpoint, o.UsePathStyle = aws.String(b.Server), true
		}
		o.Retryer, o.ResponseChecksumValidation = aws.NopRetryer{}, aws.ResponseChecksumValidationWhenRequired
	}, checkAnswers)
	b.service = &s3Service{bucket: b.Bucket, region: cfg.Region, credentials: cfg.Credentials, head: client.HeadObject, retry: b.retry}
	b.blobs, err = s3blob.OpenBucket(ctx, client, b.Bucket, nil)
	return err
}

// signing leaves a request unsigned for as long as no credentials have been found, as a public bucket needs none.
func (s *s3Service) signing(ctx context.Context) func(*s3.Options) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.found && time.Since(s.searched) > searchAgainAfter {
		_, s.whyNone = s.credentials.Retrieve(ctx)
		if s.found = s.whyNone == nil; ctx.Err() == nil {
			s.searched = time.Now()
		}
	}
	found := s.found
	return func(o *s3.Options) {
		if !found {
			o.Credentials = nil
		}
	}
}

func (s *s3Service) before(ctx context.Context, o *Object) func(func(any) bool) error {
	return func(as func(any) bool) error {
		var options *[]func(*s3.Options)
		var get *s3.GetObjectInput
		if !as(&options) || o != nil && !as(&get) {
			return fatalError{errors.New("the S3 driver does not give access to its requests")}
		}
		if *options = append(*options, s.signing(ctx)); o != nil {
			get.Key, get.IfMatch = &o.Key, &o.Version // the driver has escaped the key in a way of its own
		}
		return nil
	}
}

func (*s3Service) describe(item *blob.ListObject) Object {
	var listed types.Object
	item.As(&listed)
	return Object{Key: aws.ToString(listed.Key), Size: item.Size, Version: aws.ToString(listed.ETag)}
}

// checksumETag matches the MD5 of an object, or that of its parts' MD5s with their number.
var checksumETag = lazy.Regexp(`^[0-9a-f]{32}(?:-([1-9]\d{0,4}))?$`)

func (s *s3Service) verify(ctx context.Context, o Object, contents io.ReaderAt) error {
	want := strings.Trim(o.Version, `"`)
	match := checksumETag().FindStringSubmatch(want)
	if match == nil {
		return nil
	}
	var got string
	request := &s3.HeadObjectInput{Bucket: &s.bucket, Key: &o.Key, IfMatch: &o.Version}
	if match[1] != "" {
		request.PartNumber = aws.Int32(1)
	} else if sum, err := sumOf(md5.New(), contents, 0, o.Size); err != nil {
		return err
	} else if got = hex.EncodeToString(sum); got == want {
		return nil
	}

	var head *s3.HeadObjectOutput
	err := s.retry(ctx, func(ctx context.Context, _ func()) (err error) {
		head, err = s.head(ctx, request, s.signing(ctx))
		return err
	})
	if refusal, ok := errors.AsType[*statusError](err); ok && (refusal.status == http.StatusBadRequest || refusal.status == http.StatusNotImplemented) {
		head, err = new(s3.HeadObjectOutput), nil // a server that does not tell of parts
	}
	if err != nil || strings.HasPrefix(string(head.ServerSideEncryption), "aws:kms") {
		return err // the ETag is then of the encrypted bytes
	}
	if parts, _ := strconv.ParseInt(match[1], 10, 64); parts > 0 {
		each := aws.ToInt64(head.ContentLength)
		if each <= 0 || (o.Size+each-1)/each != parts {
			return nil // only parts of one size can be told apart
		}
		if got, err = multipartETag(contents, o.Size, each); err != nil || got == want {
			return err
		}
	}
	return mismatch{got: got, want: want, doubtful: true}
}

func multipartETag(contents io.ReaderAt, size, each int64) (string, error) {
	all, parts := md5.New(), 0
	for from := int64(0); from < size; from, parts = from+each, parts+1 {
		sum, err := sumOf(md5.New(), contents, from, min(each, size-from))
		if err != nil {
			return "", err
		}
		all.Write(sum)
	}
	return fmt.Sprintf("%x-%d", all.Sum(nil), parts), nil
}

func (s *s3Service) advice(refusal *statusError) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch region := refusal.header.Get("X-Amz-Bucket-Region"); {
	case region != "" && region != s.region:
		return "the bucket is in region " + infer.Quote(region) + ", so set AWS_DEFAULT_REGION to that"
	case refusal.code == "InvalidObjectState":
		return "the object is archived, so restore it"
	case !s.found:
		return fmt.Sprintf("no credentials were found (%v), so set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE", s.whyNone)
	default:
		return "check the credentials and the region, and that they allow s3:ListBucket and s3:GetObject"
	}
}

// s3Status returns the store's refusal, if err is one from the SDK.
func s3Status(err error) *statusError {
	response, ok := errors.AsType[*awshttp.ResponseError](err)
	if !ok || response.HTTPStatusCode() < 300 {
		return nil
	}
	refusal := &statusError{status: response.HTTPStatusCode(), header: response.Response.Header}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		refusal.code = api.ErrorCode()
	}
	return refusal
}
